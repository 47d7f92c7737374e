// The table of runs, with their totals, charts and comparison.

import { amend, go, here, link, linkWith } from "address";
import { Catalog, term } from "catalog";
import { comparison } from "comparison";
import { costOverTime } from "cost_over_time";
import { fill, h, slotsFor } from "dom";
import { count, counted, percent } from "format";
import { groupsTable, runsTable, wasteTable } from "runs_tables";
import { source } from "source";
import { isGraded, tile, tiles, total } from "totals";

export async function runsPage(view) {
  const slots = slotsFor("complaint grouping totals table time waste comparison caveats");
  const filter = h("input", {
    id: "filter",
    type: "search",
    placeholder: "Words, or model=gpt-5 result=fail",
    oninput: onFilter,
  });
  let catalog = null;

  function onFilter() {
    amend({ filter: filter.value, from: null });
    draw();
  }

  function draw() {
    const { params } = here();
    const keys = [params.by, params.and].filter((key) => catalog.keys.has(key));
    fill(
      slots.grouping,
      keyChoice(catalog, "by", "Group by"),
      keys.length > 0 && keyChoice(catalog, "and", "and"),
    );
    let matches;
    try {
      matches = catalog.matching(filter.value);
    } catch (error) {
      return fill(slots.complaint, h("p", { class: "notice" }, error.message));
    }
    fill(slots.complaint);
    const slices = matches.flatMap((match) => match.slices);
    fill(
      slots.totals,
      tiles(total(slices), runsTile(matches, catalog), passTile(matches)),
      auditNote(catalog),
    );
    if (!matches.length)
      fill(
        slots.table,
        h("p", { class: "empty" }, catalog.runs.length ? "No run fits this filter." : NO_RUNS),
      );
    else if (keys.length)
      fill(slots.table, groupsTable(catalog, matches, [...new Set(keys)], narrowed));
    else fill(slots.table, runsTable(catalog, matches));
    fill(slots.time, section("Cost over time", costOverTime(slices, catalog.timezone)));
    fill(
      slots.waste,
      section(
        "Where it was wasted",
        wasteTable(slices, (kind) => narrowed([term("wasted", kind)])),
      ),
    );
    fill(slots.comparison, comparison(catalog, matches, narrowed));
    fill(slots.caveats, section("What the figures leave out or assume", caveats(catalog)));
  }

  /** Returns the address of the runs that also fit these terms. */
  function narrowed(terms) {
    return link("runs", [], { filter: [filter.value.trim(), ...terms].filter(Boolean).join(" ") });
  }

  filter.value = view.route.params.filter ?? "";
  view.follow = ({ params }) => {
    if (!catalog || filter.value !== (params.filter ?? "")) return false;
    draw();
    return true;
  };
  for await (const document of source.watchRuns(view.signal)) {
    if (view.signal.aborted) return;
    if (!catalog) {
      slots.grouping.className = "controls";
      slots.comparison.className = "panel";
      const controls = h(
        "div",
        { class: "controls" },
        h("h1", {}, "Runs"),
        h("label", { class: "grow" }, "Filter", filter),
      );
      const charts = h("div", { class: "halves" }, slots.time, slots.waste);
      view.show(
        "Runs",
        controls,
        slots.complaint,
        slots.totals,
        charts,
        slots.grouping,
        slots.table,
        slots.comparison,
        slots.caveats,
      );
    }
    catalog = new Catalog(document);
    draw();
    view.settle();
  }
}

const NO_RUNS = "No run yet. Those of `reheard record` and `reheard import` will appear here.";

function section(title, content) {
  return content && h("section", { class: "panel" }, h("h2", {}, title), content);
}

function keyChoice(catalog, name, words) {
  const chosen = here().params[name];
  const options = ["", ...catalog.keys.keys()].map((key) =>
    h("option", { value: key, selected: key === chosen }, key || "nothing"),
  );
  const onchange = (event) =>
    go(linkWith({ and: null, [name]: event.target.value, sort: null, from: null }));
  return h("label", {}, words, h("select", { id: `group-${name}`, onchange }, options));
}

function runsTile(matches, catalog) {
  const recording = matches.filter(({ run }) => run.ended === "recording").length;
  const notes = [
    matches.length < catalog.runs.length && `of ${count(catalog.runs.length)}`,
    recording > 0 && `${count(recording)} recording`,
  ];
  return tile("Runs", count(matches.length), notes.filter(Boolean).join(", "));
}

function passTile(matches) {
  const graded = matches.filter(({ run }) => isGraded(run));
  const passes = graded.filter(({ run }) => run.result === "pass").length;
  return (
    graded.length > 0 &&
    tile("Passed", `${count(passes)} of ${count(graded.length)}`, percent(passes / graded.length))
  );
}

function auditNote(catalog) {
  const waiting = catalog.runs.filter((run) => !run.isAudited).length;
  if (!waiting) return null;
  const words = catalog.isAuditing ? "Looking for wasted rounds in" : "No audit could be made of";
  return h("p", { class: "note", id: "auditing" }, `${words} ${counted(waiting, "run")}.`);
}

function caveats(catalog) {
  return (
    catalog.caveats.length > 0 &&
    h(
      "ul",
      {},
      catalog.caveats.map((caveat) => h("li", {}, caveat)),
    )
  );
}
