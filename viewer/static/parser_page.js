// What a change of parser does to past runs, by cause, and to their grades.

import { link, linkWith, roundLink } from "address";
import { groupBy } from "catalog";
import { h } from "dom";
import { count, counted } from "format";
import { outcomeEvidence, reasonOf, transition } from "outcome";
import { costOf } from "round";
import { source } from "source";
import { plainTable, sortedTable } from "table";
import { sideBySide, text } from "text";
import { costText, sliceOf, tile, total } from "totals";

const PAGE = 20;
const CHANGES = ["lost", "changed", "recovered"];
const TONES = { lost: "fail", changed: "change", recovered: "pass" };

export async function parserPage(view) {
  const change = await loaded();
  const { params } = view.route;
  const groups = [...groupBy(change.differences, (one) => `${one.change}: ${one.cause}`)];
  groups.sort(
    ([, a], [, b]) =>
      CHANGES.indexOf(a[0].change) - CHANGES.indexOf(b[0].change) || b.length - a.length,
  );
  const chosen = groups.find(([name]) => name === params.cause) ?? groups[0];
  const rounds = chosen && roundsOf(...chosen, Number(params.skip) || 0);
  view.show(
    "Parser change",
    h("h1", {}, "Parser change"),
    h(
      "p",
      {},
      h("code", {}, change.parser),
      " against ",
      h("code", {}, change.baseline),
      `, on ${counted(change.rounds, "round")} of ${counted(change.runs, "run")}`,
    ),
    headline(change),
    change.outcomes.length > 0 &&
      h("section", {}, h("h2", {}, "Grades"), outcomesTable(change.outcomes)),
    chosen
      ? [h("section", {}, h("h2", {}, "By cause"), causesTable(groups)), rounds]
      : h("p", { class: "empty" }, "Both parsers read every reply alike."),
  );
  view.settle(params.cause && rounds);
}

export async function regradePage(view) {
  const [run] = view.route.keys;
  const outcome = new Map((await loaded()).outcomes).get(run);
  if (!outcome) throw new Error(`${run} was not re-graded.`);
  view.show(
    `Re-grade of ${run}`,
    h("h1", {}, "Re-grade of ", h("a", { href: link("run", [run]) }, run)),
    outcomeEvidence(outcome, run),
  );
  view.settle();
}

async function loaded() {
  const change = await source.parser();
  if (!change)
    throw new Error(
      "No parser change was asked for. Give `view` or `report` a --parser or a --baseline.",
    );
  return change;
}

function spent(differences) {
  return costText(total(differences.map((one) => sliceOf(one, {}))));
}

function headline({ differences, outcomes }) {
  const having = (change) => differences.filter((one) => one.change === change);
  const recovered = having("recovered");
  const settled = outcomes
    .map(([, outcome]) => outcome)
    .filter((outcome) => outcome.evidence !== "inconclusive");
  const passes = (side) => count(settled.filter((outcome) => outcome[side] === "pass").length);
  const unsettled = `${count(outcomes.length - settled.length)} inconclusive`;
  return h(
    "dl",
    { class: "tiles" },
    tile("Recovered", count(recovered.length)),
    tile("Lost", count(having("lost").length), null, having("lost").length && "bad"),
    tile("Changed", count(having("changed").length)),
    recovered.length > 0 && tile("Spent on wasted rounds", spent(recovered), null, "wasted"),
    outcomes.length > 0 &&
      tile(
        "Passed",
        settled.length ? `${passes("before")} → ${passes("after")}` : "unknown",
        `of ${count(settled.length)} settled, ${unsettled}`,
      ),
  );
}

function outcomesTable(outcomes) {
  const rank = ({ before, after, evidence }) =>
    evidence === "inconclusive" ? 1 : before === after ? 0 : 2;
  const columns = [
    {
      title: "Run",
      value: ([run]) => run,
      cell: ([run]) => h("a", { href: link("regrade", [run]) }, run),
    },
    {
      title: "Grade",
      value: ([, outcome]) => rank(outcome),
      cell: ([, outcome]) => transition(outcome),
    },
    {
      title: "Evidence",
      value: ([, outcome]) => outcome.evidence,
      cell: ([, outcome]) => [outcome.evidence, h("small", {}, reasonOf(outcome))],
    },
  ];
  return sortedTable("Grades", columns, outcomes, "-Grade");
}

function causesTable(groups) {
  const columns = [
    {
      title: "Cause",
      value: ([name, [one]]) => h("a", { href: linkWith({ cause: name, skip: null }) }, one.cause),
    },
    {
      title: "Change",
      value: ([, [one]]) => h("span", { class: `badge ${TONES[one.change]}` }, one.change),
    },
    {
      title: "Runs",
      isNumber: true,
      value: ([, own]) => count(new Set(own.map((one) => one.run)).size),
    },
    { title: "Rounds", isNumber: true, value: ([, own]) => count(own.length) },
    { title: "Cost", isNumber: true, value: ([, own]) => spent(own) },
  ];
  return plainTable("Causes", columns, groups);
}

function roundsOf(name, differences, skip) {
  const card = (one) =>
    h(
      "article",
      { class: "card" },
      h(
        "header",
        {},
        h(
          "h3",
          {},
          h(
            "a",
            { href: roundLink(one.run, one.thread, one.round) },
            `${one.run}, round ${one.round}`,
          ),
        ),
        h("p", { class: "figures" }, costOf(one)),
      ),
      h("div", { class: "block from-model" }, h("p", { class: "who" }, "Reply"), text(one.reply)),
      sideBySide(["The old parser", "The new parser"], one.before, one.after),
    );
  const step = (words, to) =>
    h("a", { class: "button", href: linkWith({ cause: name, skip: to }) }, words);
  const place = h(
    "span",
    {},
    `${count(skip + 1)} to ${count(Math.min(skip + PAGE, differences.length))} of ${count(differences.length)}`,
  );
  return h(
    "section",
    { tabindex: -1 },
    h("h2", {}, name),
    differences.slice(skip, skip + PAGE).map(card),
    h(
      "p",
      { class: "pager" },
      place,
      skip > 0 && step("Previous", Math.max(skip - PAGE, 0)),
      skip + PAGE < differences.length && step("Next", skip + PAGE),
    ),
  );
}
