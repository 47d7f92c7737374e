// The rounds that hold a text, and the runs whose facts do.

import { link, linkWith, roundLink } from "address";
import { Catalog, groupBy } from "catalog";
import { h } from "dom";
import { count, counted, printable } from "format";
import { source } from "source";
import { resultBadge } from "table";

const USUAL_HITS = 100;
const MOST_RUNS_NAMED = 5;

export async function searchPage(view) {
  const { text = "", most = USUAL_HITS } = view.route.params;
  if (!text.trim()) throw new Error("Type a text into the search box.");
  const [hits, document, leftOut] = await Promise.all([
    source.search(text, Number(most) + 1),
    source.runs(),
    source.leftOut?.(),
  ]);
  const catalog = new Catalog(document);
  const runs = new Map(catalog.runs.map((run) => [run.key, run]));
  const groups = groupBy(hits.slice(0, most), (found) => found.run);
  const hasMore = hits.length > most;
  const found = hasMore
    ? `The first ${count(Number(most))} rounds, from the newest runs`
    : `${counted(hits.length, "round")} in ${counted(groups.size, "run")}`;
  view.show(
    `Search for ${text}`,
    h("h1", {}, "Search"),
    namedRuns(catalog, text),
    h("p", { id: "found" }, hits.length ? found : "No round holds this text"),
    leftOut > 0 &&
      h(
        "p",
        { class: "notice" },
        `Not searched, since this report leaves out their rounds: ${counted(leftOut, "run")}.`,
      ),
    [...groups].map(([key, own]) => hitsOf(runs.get(key) ?? { key }, own, text)),
    hasMore &&
      h(
        "p",
        { class: "pager" },
        h("a", { id: "more-hits", class: "button", href: linkWith({ most: most * 5 }) }, "More"),
      ),
  );
  if (most > USUAL_HITS) view.scroll ??= scrollY;
  view.settle();
}

function namedRuns(catalog, text) {
  const filter = text
    .split(/\s+/)
    .filter(Boolean)
    .map((word) => JSON.stringify(word))
    .join(" ");
  const matches = catalog.matching(filter);
  if (!matches.length) return null;
  const links =
    matches.length <= MOST_RUNS_NAMED &&
    matches.map(({ run }) => [
      " ",
      h("a", { class: "button", href: link("run", [run.key]) }, run.key),
    ]);
  const all = h(
    "a",
    { href: link("runs", [], { filter: text.includes("=") ? filter : text }) },
    counted(matches.length, "run"),
  );
  return h(
    "p",
    { id: "named", class: "panel" },
    "By name, task, tool, model or result: ",
    all,
    links,
  );
}

function hitsOf(run, hits, text) {
  const flat = (words) => printable(words).replace(/\s+/g, " ");
  const entry = ({ hit }) => {
    const place = `Round ${hit.round}${hit.thread === 1 ? "" : `, thread ${hit.thread}`}`;
    const excerpt = h(
      "code",
      {},
      flat(hit.before),
      h("mark", {}, flat(hit.match)),
      flat(hit.after),
    );
    return h(
      "li",
      {},
      h("a", { href: roundLink(run.key, hit.thread, hit.round, text) }, place),
      h("span", { class: "note" }, hit.where),
      excerpt,
    );
  };
  const title = h(
    "h2",
    {},
    h("a", { href: link("run", [run.key], { mark: text }) }, run.key),
    " ",
    resultBadge(run.result),
    h("small", {}, run.model),
  );
  return h("section", { class: "panel" }, title, h("ul", { class: "hits" }, hits.map(entry)));
}
