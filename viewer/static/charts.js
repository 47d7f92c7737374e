// Charts. Widths are in percent and heights in pixels, so that text keeps its size on any screen.

import { go } from "address";
import { h, svg } from "dom";

const HEIGHT = 150;
const TOP = 10;
const FLAG_HEIGHT = 7;

/**
 * Returns a chart of stacked columns. A column has `parts`, a number for each of `series`, or null
 * if it is unknown; `flags`, the classes of the marks beneath it; `text`; and perhaps `href`.
 */
export function columnChart({ title, columns, series, flags = [], format }) {
  const ticks = ticksUpTo(columns.reduce((most, { parts }) => Math.max(most, sum(parts ?? [])), 0));
  const y = (value) => TOP + HEIGHT * (1 - value / ticks.at(-1));
  const slots = Math.max(columns.length, 12);
  const width = slots > 150 ? 1 : 0.8;
  const bars = (classes, spanOf) => {
    const spans = columns
      .map(spanOf)
      .map(
        (span, x) => span && `M${x + (1 - width) / 2},${span[0]}h${width}V${span[1]}h-${width}z`,
      );
    return svg("path", { class: classes, d: spans.filter(Boolean).join("") });
  };
  const shownFlags = flags.filter(([name]) =>
    columns.some((column) => column.flags?.includes(name)),
  );
  const flagTop = (row) => TOP + HEIGHT + 4 + row * (FLAG_HEIGHT + 2);
  const bottom = flagTop(shownFlags.length);
  const hasUnknown = columns.some(({ parts }) => !parts);
  const stacked =
    (index) =>
    ({ parts }) =>
      parts?.[index] > 0 && [y(sum(parts.slice(0, index + 1))), y(sum(parts.slice(0, index)))];
  const plot = svg(
    "svg",
    {
      viewBox: `0 0 ${slots} ${bottom}`,
      preserveAspectRatio: "none",
      height: bottom,
      width: "100%",
    },
    bars("unknown", ({ parts }) => !parts && [TOP, y(0)]),
    series.map(([name], index) => bars(name, stacked(index))),
    shownFlags.map(([name], row) =>
      bars(
        `flag ${name}`,
        (column) => column.flags?.includes(name) && [flagTop(row), flagTop(row) + FLAG_HEIGHT],
      ),
    ),
  );
  const labelled = labelledPlaces(columns.length, slots, columns[0]?.label.length > 5 ? 2 : 6);
  const xLabels = labelled.map((x) => {
    const anchor = columns[x].label.length <= 5 ? "middle" : x === 0 ? "start" : "end";
    const at = x + { start: 0, middle: 0.5, end: 1 }[anchor];
    return svg(
      "text",
      { class: "x", x: `${(at / slots) * 100}%`, y: bottom + 13, "text-anchor": anchor },
      columns[x].label,
    );
  });
  const reading = h("p", { class: "reading" });
  const columnAt = (event) => {
    const box = event.currentTarget.getBoundingClientRect();
    return columns[Math.floor(((event.clientX - box.left) / box.width) * slots)];
  };
  const events = {
    onpointermove: (event) => (reading.textContent = columnAt(event)?.text ?? ""),
    onpointerleave: () => (reading.textContent = ""),
    onclick: (event) => columnAt(event)?.href && go(columnAt(event).href),
  };
  const shownSeries = series.filter((_, index) => columns.some(({ parts }) => parts?.[index] > 0));
  return h(
    "figure",
    {},
    legend([...shownSeries, ...(hasUnknown ? [["unknown", "unknown"]] : []), ...shownFlags]),
    svg(
      "svg",
      { class: "chart", role: "img", "aria-label": title, height: bottom + 18, ...events },
      grid(ticks, y, format),
      plot,
      xLabels,
    ),
    reading,
  );
}

/** Returns a chart of numbered dots. Each has a `name`, an `x`, and a `y` from 0 to 1. */
export function dotChart({ title, dots, formatX, formatY }) {
  const ticks = ticksUpTo(Math.max(...dots.map((dot) => dot.x)), 3);
  const x = (value) => `${(value / ticks.at(-1)) * 94}%`;
  const y = (value) => TOP + HEIGHT * (1 - value);
  const drawn = dots.map((dot, index) => [
    svg("circle", { cx: x(dot.x), cy: y(dot.y), r: 9 }),
    svg("text", { class: "dot", x: x(dot.x), y: y(dot.y) + 4, "text-anchor": "middle" }, index + 1),
  ]);
  const xLabels = ticks.map((tick) =>
    svg("text", { class: "x", x: x(tick), y: y(0) + 22, "text-anchor": "middle" }, formatX(tick)),
  );
  return h(
    "figure",
    {},
    h("figcaption", {}, title),
    svg(
      "svg",
      { class: "chart", role: "img", "aria-label": title, height: y(0) + 28 },
      grid([0, 0.25, 0.5, 0.75, 1], y, formatY),
      xLabels,
      drawn,
    ),
    h(
      "ol",
      { class: "dots" },
      dots.map((dot) => h("li", {}, dot.name)),
    ),
  );
}

/** Writes a tick of dollars with no more digits than it has. */
export function dollarTick(amount) {
  return `$${amount.toLocaleString("en-US", { maximumSignificantDigits: 3 })}`;
}

/** Returns round numbers from 0 to `largest` or just past it. */
export function ticksUpTo(largest, mostSteps = 4) {
  if (!(largest > 0)) return [0, 1];
  const power = 10 ** Math.floor(Math.log10(largest / mostSteps));
  const step = [1, 2, 5, 10]
    .map((factor) => factor * power)
    .find((one) => one * mostSteps >= largest);
  return Array.from({ length: Math.ceil(largest / step) + 1 }, (_, index) => index * step);
}

function labelledPlaces(length, slots, most) {
  if (most === 2) return length / slots > 0.6 ? [0, length - 1] : [0];
  const step = Math.ceil(slots / most);
  return Array.from({ length: Math.ceil(length / step) }, (_, index) => index * step);
}

function grid(ticks, y, format) {
  return ticks.map((tick) => [
    svg("line", { x1: 0, x2: "100%", y1: y(tick), y2: y(tick) }),
    svg("text", { class: "y", x: -8, y: y(tick), dy: 4, "text-anchor": "end" }, format(tick)),
  ]);
}

function legend(entries) {
  return h(
    "ul",
    { class: "legend" },
    entries.map(([name, words]) => h("li", {}, h("i", { class: name }), words)),
  );
}

function sum(numbers) {
  return numbers.reduce((a, b) => a + b, 0);
}
