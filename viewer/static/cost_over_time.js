// The chart of dollars by hour, day, month or year, whichever fits.

import { groupBy } from "catalog";
import { columnChart, dollarTick } from "charts";
import { h } from "dom";
import { counted } from "format";
import { costText, total, wastedText } from "totals";

const MOST_COLUMNS = 120;
// A period is named by the start of a time as 2026-03-31T14.
const PERIODS = [
  { unit: "hour", length: 13, step: (date) => date.setUTCHours(date.getUTCHours() + 1) },
  { unit: "day", length: 10, step: (date) => date.setUTCDate(date.getUTCDate() + 1) },
  { unit: "month", length: 7, step: (date) => date.setUTCMonth(date.getUTCMonth() + 1) },
  { unit: "year", length: 4, step: (date) => date.setUTCFullYear(date.getUTCFullYear() + 1) },
];

export function costOverTime(slices, timezone) {
  const dated = slices.filter((slice) => slice.hour);
  if (!dated.some((slice) => slice.cost_usd != null)) return null;
  const hours = [...new Set(dated.map((slice) => slice.hour))].sort();
  const spans = PERIODS.map((period) => ({
    ...period,
    names: namesBetween(hours[0], hours.at(-1), period),
  }));
  const span = spans.find(({ names }) => names.length <= MOST_COLUMNS);
  if (!span) return null;
  const groups = groupBy(dated, (slice) => slice.hour.slice(0, span.length));
  const columns = span.names.map((name) =>
    column(span.unit === "hour" ? `${name.replace("T", " ")}:00` : name, groups.get(name)),
  );
  const undated = total(slices.filter((slice) => !slice.hour)).calls;
  const title = `Dollars by ${span.unit}, in ${timezone}`;
  const series = [
    ["spent", "other rounds"],
    ["wasted", "wasted rounds"],
  ];
  return [
    columnChart({
      title,
      columns,
      series,
      flags: [["partial", "has unpriced calls"]],
      format: dollarTick,
    }),
    h(
      "p",
      { class: "note" },
      `${title}.`,
      undated > 0 && ` Left out, with no recorded time: ${counted(undated, "call")}.`,
    ),
  ];
}

function column(label, slices) {
  if (!slices) return { label, parts: [], text: `${label}: no call` };
  const sum = total(slices);
  const wasted = sum.wastedCost ?? 0;
  return {
    label,
    parts: sum.cost == null ? null : [sum.cost - wasted, wasted],
    flags: sum.unpriced && sum.cost != null ? ["partial"] : [],
    text: `${label}: ${costText(sum)}, of which ${wastedText(sum)} on wasted rounds`,
  };
}

/** Returns the periods from one hour's to another's, and gives up once they are too many. */
function namesBetween(first, last, { length, step }) {
  const date = new Date(first.slice(0, length) + "0000-01-01T00:00Z".slice(length));
  const names = [first.slice(0, length)];
  while (names.at(-1) < last.slice(0, length) && names.length <= MOST_COLUMNS) {
    step(date);
    names.push(date.toISOString().slice(0, length));
  }
  return names;
}
