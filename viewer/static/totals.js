// Sums of slices, by the rules of analysis/bill.py: a sum of unknowns is null, never zero.

import { h } from "dom";
import { atLeast, count, counted, dollars, percent, tokens, UNKNOWN } from "format";

export const WASTED_KINDS = {
  truncated: "The reply was cut off by the token limit",
  "bad-call": "A call to an unknown tool, or with bad arguments",
  "text-call": "A call written as text, though native tools were offered",
  empty: "No text and no call",
  "failed-edit": "An edit that did not apply",
  "parser-error": "A fence or a tag was left in the code",
  dropped: "An action that the tool rejected or never ran",
  loop: "Earlier steps again, with the same results",
  stall: "The run ended on a promise",
  "no-change": "The run ended by claiming a change, and made none",
};

export function plus(sum, figure) {
  return figure == null ? sum : (sum ?? 0) + figure;
}

export function tokensOf({ input, cache_read, cache_write, output }) {
  return input == null ? null : input + cache_read + cache_write + output;
}

/** Tells whether a run counts in a pass rate. A rerun only repeats old replies. */
export function isGraded(run) {
  return run.result != null && !run.is_rerun;
}

export function total(slices) {
  const sum = {
    ...{ calls: 0, failed: 0, tokens: null, uncounted: 0, cost: null, unpriced: 0 },
    ...{ isAudited: true, wasted: 0, wastedCost: null, wastedUnpriced: 0 },
  };
  for (const slice of slices) {
    sum.calls += slice.calls;
    sum.failed += slice.failed_calls;
    sum.tokens = plus(sum.tokens, tokensOf(slice));
    sum.uncounted += slice.uncounted_calls;
    sum.cost = plus(sum.cost, slice.cost_usd);
    sum.unpriced += slice.unpriced_calls;
    sum.isAudited &&= slice.run.isAudited;
    if (slice.kind) {
      sum.wasted += slice.calls;
      sum.wastedCost = plus(sum.wastedCost, slice.cost_usd);
      sum.wastedUnpriced += slice.unpriced_calls;
    }
  }
  if (!sum.wasted && sum.isAudited && sum.cost != null) sum.wastedCost = 0;
  return sum;
}

/** Returns one call as a slice. `call` has the figures of a row of an outline. */
export function sliceOf(call, run, kind) {
  const isUnpriced = call.priced_by == null || call.priced_by === "in part";
  const isUncounted = call.input == null && call.priced_by !== "not billed";
  const counts = { failed_calls: call.has_failed ? 1 : 0, uncounted_calls: isUncounted ? 1 : 0 };
  return { ...call, ...counts, run, kind, calls: 1, unpriced_calls: isUnpriced ? 1 : 0 };
}

export function costText({ cost, unpriced }) {
  return cost == null && !unpriced ? "none billed" : atLeast(dollars(cost), unpriced);
}

export function tokensText(sum) {
  return sum.tokens == null && !sum.uncounted ? "none" : atLeast(tokens(sum.tokens), sum.uncounted);
}

export function wastedText({ wasted, wastedCost, wastedUnpriced, isAudited }) {
  return !wasted && isAudited ? "none" : atLeast(dollars(wastedCost), wastedUnpriced || !isAudited);
}

/** Returns the wasted share of the dollars, where both sums are whole. */
export function wastedShare(sum) {
  return sum.isAudited && sum.cost && !sum.unpriced ? sum.wastedCost / sum.cost : null;
}

/** Returns the tiles for a sum's calls, tokens, dollars and waste, after those in `first`. */
export function tiles(sum, ...first) {
  const share = wastedShare(sum);
  const rounds = sum.isAudited ? counted(sum.wasted, "round") : "not yet audited in full";
  return h(
    "dl",
    { class: "tiles" },
    first,
    tile("Calls", count(sum.calls), sum.failed > 0 && `${count(sum.failed)} failed`),
    tile(
      "Tokens",
      tokensText(sum),
      sum.uncounted > 0 && `${counted(sum.uncounted, "call")} without counts`,
    ),
    tile("Cost", costText(sum), sum.unpriced > 0 && counted(sum.unpriced, "unpriced call")),
    tile(
      "Spent on wasted rounds",
      wastedText(sum),
      share
        ? `${percent(share)} of the cost, ${rounds}`
        : (sum.wasted > 0 || !sum.isAudited) && rounds,
      sum.wasted && "wasted",
    ),
  );
}

export function tile(title, figure, note, tone) {
  const classes = figure === UNKNOWN ? "figure unknown" : `figure ${tone || ""}`;
  return h(
    "div",
    {},
    h("dt", {}, title),
    h("dd", { class: classes }, figure),
    note && h("dd", { class: "note" }, note),
  );
}
