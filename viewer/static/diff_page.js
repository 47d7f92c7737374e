// Two runs side by side, aligned by the rounds of their main threads, from where they part.

import { link, linkWith, roundLink } from "address";
import { h } from "dom";
import { counted } from "format";
import { withDifferences } from "marks";
import { costOf } from "round";
import { source } from "source";
import { resultBadge } from "table";
import { block, marked } from "text";
import { costText, sliceOf, total, wastedText } from "totals";

const PAGE = 20;

export async function diffPage(view) {
  if (view.route.keys.length !== 2) throw new Error("Tick two runs in the table of runs.");
  const sides = await Promise.all(view.route.keys.map(load));
  const rounds = [...new Set(sides.flatMap((side) => [...side.prints.keys()]))].sort(
    (a, b) => a - b,
  );
  const shared = rounds.filter((round) => sides.every((side) => side.prints.has(round)));
  const firstWhere = (part) => shared.find((round) => differs(sides, round, part));
  const parting = {
    request: firstWhere("request"),
    reply: firstWhere("reply"),
    end: rounds[shared.length],
  };
  const from =
    Number(view.route.params.from) || Math.min(...Object.values(parting).filter(Boolean));
  const start = Math.max(rounds.indexOf(from), 0);
  const shown = rounds.slice(start, start + PAGE);
  await Promise.all(sides.map((side) => loadContents(side, shown)));
  const step = (words, round) =>
    round && h("a", { class: "button", href: linkWith({ from: round }) }, words);
  view.show(
    "Two runs",
    h("h1", {}, "Two runs"),
    h("div", { class: "pair" }, sides.map(about)),
    h("p", { id: "parting" }, inWords(parting, rounds.length)),
    start > 0 &&
      h("p", { class: "pager" }, step("Earlier rounds", rounds[Math.max(start - PAGE, 0)])),
    shown.map((round) => pairOf(sides, round)),
    h("p", { class: "pager" }, step("Later rounds", rounds[start + PAGE])),
  );
  view.settle();
}

async function load(key, index) {
  const [outline, fingerprints, findings] = await Promise.all([
    source.outline(key),
    source.fingerprints(key),
    source.findings(key),
  ]);
  return {
    ...{ key, outline, name: index ? "Second" : "First" },
    prints: new Map(fingerprints.map((print) => [print.round, print])),
    rows: new Map(outline.rows.map((row) => [row.seq, row])),
    findings: new Map(findings.map((finding) => [finding.seq, finding])),
  };
}

async function loadContents(side, rounds) {
  const seqs = rounds
    .map((round) => side.prints.get(round))
    .flatMap((print) => (print ? [print.first_seq, print.seq] : []));
  side.contents = new Map((await source.contents(side.key, seqs)).map((one) => [one.seq, one]));
}

function differs(sides, round, part) {
  const [first, second] = sides.map((side) => side.prints.get(round));
  return !first || !second || first[part] !== second[part];
}

function inWords({ request, reply, end }, length) {
  if (!request && !reply && !end)
    return `Their main threads are the same in ${counted(length, "round")}, but for dates, ids and times.`;
  const at = (words, round) => [
    words,
    h("a", { href: linkWith({ from: round }) }, `round ${round}`),
    ". ",
  ];
  const part = (what, round) =>
    round
      ? at(`The ${what} part at `, round)
      : `The ${what} are the same${end ? " while both go on" : ""}. `;
  return [part("requests", request), part("replies", reply), end && at("Only one run has ", end)];
}

function about({ key, name, outline: { summary, rows }, findings }) {
  const sum = total(
    rows.map((row) => sliceOf(row, { isAudited: true }, findings.get(row.seq)?.kind)),
  );
  const waste =
    sum.wasted > 0 &&
    h(
      "span",
      { class: "wasted" },
      `, ${wastedText(sum)} on ${counted(sum.wasted, "wasted round")}`,
    );
  return h(
    "section",
    { class: "panel" },
    h(
      "h2",
      {},
      `${name}: `,
      h("a", { href: link("run", [key]) }, key),
      " ",
      resultBadge(summary.result),
    ),
    h(
      "p",
      { class: "note" },
      [summary.tool, summary.model, summary.ended].filter(Boolean).join(" · "),
    ),
    h("p", {}, `${counted(sum.calls, "call")}, ${costText(sum)}`, waste),
  );
}

function pairOf(sides, round) {
  const prints = sides.map((side) => side.prints.get(round));
  const said = (seqName, blocksOf) =>
    sides.map((side, index) =>
      prints[index] ? blocksOf(side.contents.get(prints[index][seqName])) : [],
    );
  const requests = said("first_seq", ({ changes = [], request = [] }) => [
    ...changes.map(({ title, after }) => ({ speaker: "system", kind: "text", title, text: after })),
    ...request,
  ]);
  const replies = said("seq", ({ reply = [], error }) =>
    error ? [...reply, { speaker: "system", kind: "error", title: "Error", text: error }] : reply,
  );
  const [asked, answered] = [requests, replies].map(compared);
  const card = (side, index) => {
    if (!prints[index]) return h("p", { class: "empty" }, `${side.name} run: no such round.`);
    const [row, finding] = [side.rows.get(prints[index].seq), side.findings.get(prints[index].seq)];
    const title = h(
      "h3",
      {},
      h("a", { href: roundLink(side.key, row.thread, round) }, `${side.name} run`),
    );
    const verdict =
      finding &&
      h(
        "p",
        { class: "callout wasted" },
        h("b", {}, `Wasted: ${finding.kind}.`),
        ` ${finding.detail}`,
      );
    return h(
      "article",
      { class: finding ? "card is-wasted" : "card" },
      h("header", {}, title, h("p", { class: "figures" }, costOf(row))),
      answered[index],
      verdict,
    );
  };
  const requestPair = h(
    "div",
    { class: "pair" },
    sides.map((side, index) => h("div", { "data-side": side.name }, asked[index])),
  );
  const isSame = !differs(sides, round, "request");
  return h(
    "section",
    { class: "paired-round" },
    h(
      "h2",
      {},
      `Round ${round}`,
      !differs(sides, round, "reply") && [" ", h("span", { class: "badge" }, "same reply")],
    ),
    isSame ? h("details", {}, h("summary", {}, "The same request"), requestPair) : requestPair,
    h("div", { class: "pair" }, sides.map(card)),
  );
}

/** Draws two lists of blocks. Where two in the same place are much alike, their differences are marked. */
function compared([left, right]) {
  const drawn = [left, right].map((blocks) => blocks.map((one) => block(one)));
  left.forEach((one, place) => {
    const other = right[place];
    if (one.title !== other?.title) return;
    const [ours, theirs] = [one, other].map(({ text, fields = [] }) => [
      ...(text ? [text] : []),
      ...fields.flat(),
    ]);
    if (ours.length !== theirs.length) return;
    const elements = drawn.map((side) => side[place].querySelectorAll("pre"));
    ours.forEach((text, index) => {
      const sides = withDifferences(text, theirs[index]);
      const same = sides[0].reduce(
        (sum, [piece, isMarked]) => sum + (isMarked ? 0 : piece.length),
        0,
      );
      if (text === theirs[index] || same < Math.max(text.length, theirs[index].length) / 3) return;
      elements[0][index].replaceWith(marked(sides[0], "del"));
      elements[1][index].replaceWith(marked(sides[1], "ins"));
    });
  });
  return drawn;
}
