// One round: what was new in its request, and then a card with its reply and its figures.

import { roundLink } from "address";
import { fill, h } from "dom";
import { atLeast, dollars, seconds, tokens } from "format";
import { block, sideBySide, text } from "text";

const USUAL_STOPS = [undefined, "stop", "tool_calls"];

export class Round {
  #verdict = h("div");

  /** `row` is from a run's outline, and `wanted` is the text to mark. */
  constructor(run, row, contents, wanted) {
    const { request = [], reply = [], repaired = [], answer = [], notes = [], error } = contents;
    const blocks = (said) => said.map((one) => block(one, wanted));
    const isEmpty = !reply.length && !error;
    this.row = row;
    this.card = h(
      "article",
      { class: "card", tabindex: -1, "data-round": row.round },
      h(
        "header",
        {},
        h(
          "h3",
          {},
          h(
            "a",
            { href: roundLink(run, row.thread, row.round) },
            `${row.thread ? "Round" : "Call"} ${row.round}`,
          ),
        ),
        badges(row),
        h("p", { class: "figures" }, figures(row)),
      ),
      requestChanges(row, contents, wanted),
      blocks(reply),
      isEmpty && h("p", { class: "note" }, "The reply holds no text and no call."),
      error &&
        h("div", { class: "block error" }, h("p", { class: "who" }, "Error"), text(error, wanted)),
      notes.map((note) => h("p", { class: "callout change" }, note)),
      repaired.length > 0 && [
        h("p", { class: "note" }, "What the tool got instead:"),
        blocks(repaired),
      ],
      this.#verdict,
    );
    this.element = h("div", { class: "round" }, blocks(request), this.card, blocks(answer));
  }

  /** Shows the audit's finding, which may come later than the round does. */
  judge(finding) {
    this.card.classList.toggle("is-wasted", Boolean(finding));
    fill(
      this.#verdict,
      finding &&
        h(
          "p",
          { class: "callout wasted" },
          h("b", {}, `Wasted: ${finding.kind}.`),
          ` ${finding.detail}`,
        ),
    );
  }
}

/** Returns how a request changed what had been sent before, and what that did to the cache. */
function requestChanges(row, { changes = [] }, wanted) {
  const change = ({ title, before = "", after = "" }) => {
    if (!before && !after) return h("p", { class: "callout change" }, `${title}.`);
    const holdsWanted = wanted && after.toLowerCase().includes(wanted.toLowerCase());
    return h(
      "details",
      { class: "callout change", open: holdsWanted },
      h("summary", {}, title),
      sideBySide(["Before", "Now"], before, after),
    );
  };
  const broke =
    row.cache_break &&
    h("p", { class: "callout change" }, h("b", {}, "The cache broke. "), row.cache_break);
  return [broke, changes.map(change)];
}

export function costOf(row) {
  if (row.cost_usd == null) return row.priced_by ?? "cost unknown";
  return atLeast(dollars(row.cost_usd), row.priced_by === "in part");
}

function badges(row) {
  const badge = (words, tone) => h("span", { class: `badge ${tone}` }, words);
  return [
    row.follows && badge(row.follows, "change"),
    row.has_failed && badge("failed", "fail"),
    row.is_repaired && badge("repaired", "change"),
    !USUAL_STOPS.includes(row.stop_reason) && badge(`stopped on ${row.stop_reason}`, "fail"),
  ];
}

function figures(row) {
  const counts = [
    [row.input, "fresh"],
    [row.cache_read || null, "cached"],
    [row.cache_write || null, "written"],
    [row.output, "output"],
  ];
  const used = counts
    .filter(([number]) => number != null)
    .map(([number, name]) => `${tokens(number)} ${name}`);
  const facts = [
    row.model,
    used.join(", ") || "tokens unknown",
    row.duration_ms != null && seconds(row.duration_ms),
  ];
  return [`${facts.filter(Boolean).join(" · ")} · `, h("b", {}, costOf(row))];
}
