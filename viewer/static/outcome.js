// A grade, and a change of grade, each with its evidence.

import { roundLink } from "address";
import { h } from "dom";
import { count, counted } from "format";
import { plainTable, resultBadge } from "table";
import { patch, text } from "text";

const MEANINGS = {
  exact: "The grade rests on no stale reply.",
  "open-loop": "Later replies were written for other output.",
  unchanged: "The change makes no difference to the files.",
};

/** Returns `FAIL → PASS`. An inconclusive outcome has no grade after. */
export function transition({ before, after }) {
  const badge = (result) => resultBadge(result) ?? h("span", { class: "badge" }, "unknown");
  return h("span", { class: "transition" }, badge(before), " → ", badge(after));
}

export function reasonOf(outcome) {
  return outcome.reason ?? MEANINGS[outcome.evidence];
}

/** With the key of its `run`, the rounds that it names are links. */
export function outcomeEvidence(outcome, run) {
  const { fidelity, diverged_at, passing_rounds, actions, each_round } = outcome;
  const round = (number) =>
    run ? h("a", { href: roundLink(run, null, number) }, `round ${number}`) : `round ${number}`;
  const listed = passing_rounds.map((number, index) => [index > 0 && ", ", round(number)]);
  const facts = [
    ["Grade", transition(outcome)],
    ["Evidence", [h("b", {}, outcome.evidence), ". ", reasonOf(outcome)]],
    [
      "The walk",
      outcome.after == null &&
        outcome.replayed &&
        `It ends in ${outcome.replayed.toUpperCase()}, which is no claim.`,
    ],
    [
      "The control",
      fidelity?.rounds > 0 &&
        `It reproduces ${count(fidelity.reproduced)} of ${counted(fidelity.rounds, "recorded output")}.`,
    ],
    [
      "Divergence",
      diverged_at != null && ["The new output first differs at ", round(diverged_at), "."],
    ],
    ["Would have passed", listed.length > 0 && ["The dropped action of ", listed, "."]],
    ["State", outcome.state === "kept" && "It is kept from one action to the next."],
    ["To settle it", outcome.advice && h("code", {}, outcome.advice)],
  ];
  const action = (one) =>
    h(
      "article",
      { class: "card" },
      h(
        "header",
        {},
        h("h3", {}, round(one.round)),
        h(
          "span",
          { class: one.exit_code === 0 ? "badge pass" : "badge fail" },
          one.exit_code == null ? "not run" : `exit code ${one.exit_code}`,
        ),
      ),
      h("div", { class: "block from-model" }, h("p", { class: "who" }, "Action"), text(one.action)),
      h(
        "div",
        { class: "block from-tool" },
        h("p", { class: "who" }, one.output ? "Output" : "No output"),
        one.output && text(one.output),
      ),
      one.doubt && h("p", { class: "callout wasted" }, `In doubt: ${one.doubt}`),
    );
  const columns = [
    { title: "After", value: (one) => round(one.round) },
    { title: "As recorded", value: (one) => resultBadge(one.before) ?? "not graded" },
    { title: "With the change", value: (one) => resultBadge(one.after) ?? "not graded" },
  ];
  const part = (title, content) => content && [h("h2", {}, title), content];
  return [
    factList(facts),
    part("The actions that differ", actions.length > 0 && actions.map(action)),
    part("The new diff", outcome.diff && patch(outcome.diff)),
    part("The grader", outcome.grade && gradeEvidence(outcome.grade)),
    part(
      "Round by round",
      each_round.length > 0 && plainTable("The grade after each round", columns, each_round),
    ),
  ];
}

export function gradeEvidence(grade) {
  const facts = [
    ["Result", resultBadge(grade.result) ?? `Not graded: ${grade.error}`],
    ["Tests", grade.total != null && `${count(grade.passed)} of ${count(grade.total)} passed`],
    ["Reason", grade.reason],
    ["Exit code", grade.exit_code != null && String(grade.exit_code)],
    ["Failed", grade.failed.length > 0 && text(grade.failed.join("\n"))],
    ["Did not run", grade.missing.length > 0 && text(grade.missing.join("\n"))],
    ["Network", grade.tried_network && "It tried to reach one, and the sandbox has none."],
    ["Limit", grade.hit_limit && "A limit on its time, memory or output ended it."],
  ];
  return [
    factList(facts),
    grade.output &&
      h(
        "div",
        { class: "block from-tool" },
        h("p", { class: "who" }, "Output"),
        text(grade.output),
      ),
  ];
}

function factList(facts) {
  return h(
    "dl",
    { class: "facts" },
    facts.map(([name, value]) => value && [h("dt", {}, name), h("dd", {}, value)]),
  );
}
