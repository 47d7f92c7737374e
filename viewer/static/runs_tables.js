// The tables of the runs page: runs, groups of calls, and kinds of waste.

import { go, here, link, linkWith } from "address";
import { groupBy, modelsOf, term } from "catalog";
import { h } from "dom";
import { clock, count, counted, dollars, percent, UNKNOWN } from "format";
import { plainTable, resultBadge, sortedTable } from "table";
import {
  costText,
  isGraded,
  tokensText,
  total,
  WASTED_KINDS,
  wastedShare,
  wastedText,
} from "totals";

const SPEND = [
  {
    title: "Calls",
    isNumber: true,
    value: ({ sum }) => sum.calls,
    cell: ({ sum }) => [
      count(sum.calls),
      sum.failed > 0 && small(`${count(sum.failed)} failed`, "bad"),
    ],
  },
  {
    title: "Tokens",
    isNumber: true,
    value: ({ sum }) => sum.tokens,
    cell: ({ sum }) => tokensText(sum),
  },
  { title: "Cost", isNumber: true, value: ({ sum }) => sum.cost, cell: ({ sum }) => costText(sum) },
  {
    title: "Wasted",
    isNumber: true,
    value: ({ sum }) => sum.wastedCost,
    cell: ({ sum }) => wastedCell(sum),
  },
];

export function runsTable(catalog, matches) {
  const time = clock(catalog.timezone);
  const { pick } = here().params;
  const picked = catalog.runs.find((run) => run.key === pick);
  const rows = matches.map(({ run, slices }) => ({ run, slices, sum: total(slices) }));
  const models = ({ run, slices }) => modelsOf(run, slices).join(", ") || null;
  const columns = [
    {
      title: "Run",
      value: ({ run }) => run.task ?? run.key,
      cell: ({ run }) => runCell(run, picked),
    },
    { title: "Tool", value: ({ run }) => run.tool, cell: ({ run }) => run.tool ?? UNKNOWN },
    { title: "Model", value: models, cell: (row) => models(row) ?? UNKNOWN },
    {
      title: "Result",
      value: ({ run }) => run.result,
      cell: ({ run }) => [resultBadge(run.result), run.is_rerun && small("rerun")],
    },
    { title: "Ended", value: ({ run }) => run.ended, cell: ({ run }) => endingBadge(run.ended) },
    {
      title: "Started",
      isNumber: true,
      value: ({ run }) => run.started,
      cell: ({ run }) => time(run.started),
    },
    ...SPEND,
  ];
  const hint = picked
    ? `Tick a second run to set it beside ${picked.key}.`
    : "Tick two runs to set them side by side.";
  return [
    sortedTable("Runs", columns, rows, "-Started"),
    catalog.runs.length > 1 && h("p", { class: "note" }, hint),
  ];
}

/** Returns a row for each group of calls, as `cost --by` has. `narrowed` makes a group's address. */
export function groupsTable(catalog, matches, keys, narrowed) {
  const valuesOf = (slice) => keys.map((key) => catalog.keys.get(key)(slice) ?? null);
  const groups = groupBy(
    matches.flatMap((match) => match.slices),
    (slice) => JSON.stringify(valuesOf(slice)),
  );
  const rows = [...groups.values()].map((slices) => groupRow(valuesOf(slices[0]), slices));
  const named = keys.map((key, index) => ({
    title: key,
    value: ({ values }) => values[index],
    cell: ({ values }) =>
      h(
        "a",
        { href: narrowed(keys.map((one, place) => term(one, values[place]))) },
        values[index] ?? "none",
      ),
  }));
  const columns = [
    ...named,
    {
      title: "Runs",
      isNumber: true,
      value: (row) => row.runs,
      cell: (row) => [count(row.runs), small(row.endings, "bad")],
    },
    {
      title: "Passed",
      isNumber: true,
      value: (row) => (row.graded ? row.passes / row.graded : null),
      cell: passedCell,
    },
    ...SPEND,
    {
      title: "Cost a pass",
      isNumber: true,
      value: (row) => row.costPerPass,
      cell: (row) => (row.passes ? dollars(row.costPerPass) : ""),
    },
  ];
  const idle = matches.filter((match) => !match.slices.length).length;
  return [
    sortedTable("Groups", columns, rows, "-Cost"),
    idle > 0 && h("p", { class: "note" }, `In no group, with no call: ${counted(idle, "run")}.`),
  ];
}

export function wasteTable(slices, linkOf) {
  const kinds = groupBy(
    slices.filter((slice) => slice.kind),
    (slice) => slice.kind,
  );
  const rows = [...kinds].map(([kind, own]) => ({
    kind,
    sum: total(own),
    runs: new Set(own.map((slice) => slice.run)).size,
  }));
  rows.sort((a, b) => b.sum.cost - a.sum.cost || b.sum.calls - a.sum.calls);
  const columns = [
    {
      title: "Kind",
      value: ({ kind }) => [h("a", { href: linkOf(kind) }, kind), small(WASTED_KINDS[kind])],
    },
    { title: "Runs", isNumber: true, value: ({ runs }) => count(runs) },
    { title: "Rounds", isNumber: true, value: ({ sum }) => count(sum.calls) },
    { title: "Cost", isNumber: true, value: ({ sum }) => costText(sum) },
  ];
  return rows.length > 0 && plainTable("Kinds of wasted round", columns, rows);
}

export function endingBadge(ended) {
  if (ended == null || ended === "finished") return ended ?? UNKNOWN;
  return h("span", { class: ended === "recording" ? "badge live" : "badge fail" }, ended);
}

function groupRow(values, slices) {
  const runs = [...new Set(slices.map((slice) => slice.run))];
  const graded = runs.filter(isGraded);
  const passes = graded.filter((run) => run.result === "pass").length;
  const spent = total(slices.filter((slice) => isGraded(slice.run)));
  const unusual = groupBy(
    runs.filter((run) => run.ended && run.ended !== "finished"),
    (run) => run.ended,
  );
  return {
    ...{ values, passes, sum: total(slices), runs: runs.length, graded: graded.length },
    costPerPass: passes && !spent.unpriced ? spent.cost / passes : null,
    endings: [...unusual].map(([ended, own]) => `${count(own.length)} ${ended}`).join(", "),
  };
}

function runCell(run, picked) {
  const onchange = () => {
    const { pick } = here().params;
    go(
      pick && pick !== run.key
        ? link("diff", [pick, run.key])
        : linkWith({ pick: pick ? null : run.key }),
    );
  };
  const box = h("input", {
    type: "checkbox",
    id: `pick-${run.key}`,
    "aria-label": `Pick ${run.key}`,
    checked: run === picked,
    onchange,
  });
  const id =
    run.task && (run.key.startsWith(`${run.task}-`) ? run.key.slice(run.task.length + 1) : run.key);
  return h(
    "div",
    { class: "named" },
    box,
    h("div", {}, h("a", { href: link("run", [run.key]) }, run.task ?? run.key), small(id)),
  );
}

function passedCell({ passes, graded }) {
  return graded > 0 && [`${count(passes)} of ${count(graded)}`, small(percent(passes / graded))];
}

function wastedCell(sum) {
  if (!sum.wasted) return sum.isAudited ? h("span", { class: "note" }, "none") : UNKNOWN;
  const share = wastedShare(sum);
  const note = [share && percent(share), counted(sum.wasted, "round")].filter(Boolean).join(", ");
  return [h("span", { class: "wasted" }, wastedText(sum)), small(note)];
}

function small(text, tone) {
  return text && h("small", { class: tone }, text);
}
