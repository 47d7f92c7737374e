// A table that is sorted and paged by its address. On a narrow screen each row becomes a card.

import { here, linkWith } from "address";
import { h } from "dom";
import { count, UNKNOWN } from "format";

const PAGE = 25;
const inOrder = new Intl.Collator("en", { numeric: true }).compare;

/**
 * A column has a `title`, a `value` of a row to sort by, and perhaps a `cell` that shows it, and
 * `isNumber`. `usual` names the column to sort by, after a minus if the largest comes first.
 */
export function sortedTable(name, columns, rows, usual) {
  const { sort, from, rows: most } = here().params;
  const order = columns.some(({ title }) => title === sort?.replace(/^-/, "")) ? sort : usual;
  const sortedBy = columns.find(({ title }) => title === order.replace(/^-/, ""));
  const sign = order.startsWith("-") ? -1 : 1;
  const keyed = rows.map((row) => [sortedBy.value(row), row]);
  keyed.sort(([a], [b]) =>
    a == null || b == null
      ? (a == null) - (b == null)
      : sign * (sortedBy.isNumber ? a - b : inOrder(a, b)),
  );
  const size = Number(most) > 0 ? Number(most) : PAGE;
  const start = Number(from) > 0 && Number(from) < rows.length ? Number(from) : 0;
  const headings = columns.map((column) => {
    const isSorted = column === sortedBy;
    const next = (isSorted ? sign > 0 : column.isNumber) ? `-${column.title}` : column.title;
    return h(
      "th",
      {
        scope: "col",
        class: column.isNumber && "number",
        "aria-sort": isSorted && (sign > 0 ? "ascending" : "descending"),
      },
      h(
        "a",
        { id: `sort-${column.title}`, href: linkWith({ sort: next, from: null }) },
        column.title,
      ),
    );
  });
  const shown = keyed.slice(start, start + size).map(([, row]) => row);
  return [
    tableOf(name, headings, columns, shown),
    rows.length > PAGE && pager(start, size, rows.length),
  ];
}

export function plainTable(name, columns, rows) {
  const headings = columns.map((column) =>
    h("th", { scope: "col", class: column.isNumber && "number" }, column.title),
  );
  return tableOf(name, headings, columns, rows);
}

export function resultBadge(result) {
  return result && h("span", { class: `badge ${result}` }, result.toUpperCase());
}

function tableOf(name, headings, columns, rows) {
  const cells = (row) => columns.map((column) => cell(column, (column.cell ?? column.value)(row)));
  const body = h(
    "tbody",
    {},
    rows.map((row) => h("tr", {}, cells(row))),
  );
  return h("table", { "aria-label": name }, h("thead", {}, h("tr", {}, headings)), body);
}

function cell(column, content) {
  const classes = [column.isNumber && "number", content === UNKNOWN && "unknown"].filter(Boolean);
  return h("td", { class: classes.join(" "), "data-title": column.title }, content);
}

function pager(start, size, length) {
  const step = (id, words, changes) =>
    h("a", { id, class: "button", href: linkWith(changes) }, words);
  return h(
    "p",
    { class: "pager" },
    h(
      "span",
      {},
      `${count(start + 1)} to ${count(Math.min(start + size, length))} of ${count(length)}`,
    ),
    start > 0 && step("rows-before", "Previous", { from: Math.max(start - size, 0) || null }),
    start + size < length && step("rows-after", "Next", { from: start + size }),
    size === PAGE &&
      step("rows-more", length > 500 ? "500 a page" : "All", { rows: 500, from: null }),
  );
}
