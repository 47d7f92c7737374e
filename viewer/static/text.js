// Recorded text on the page. A long stretch with no mark in it is folded, and a button unfolds it.

import { h } from "dom";
import { counted, printable } from "format";
import { withDifferences, withMatches } from "marks";

const KEPT = { lines: 14, characters: 1600 };
const KEPT_AT_A_MARK = { lines: 3, characters: 300 };
const KEPT_AT_THE_END = { lines: 4, characters: 400 };
const LEAST_FOLDED = 400;
const DRAWN_IMAGE = /^data:image\/(png|jpe?g|gif|webp);base64,/;

/** Returns a text with each place marked that holds `wanted`. */
export function text(recorded, wanted) {
  return marked(withMatches(recorded, wanted), "mark");
}

/** Returns two texts side by side, with their differences marked. */
export function sideBySide(titles, before, after) {
  const sides = withDifferences(before, after);
  const side = (index, tag) =>
    h("div", {}, h("p", { class: "who" }, titles[index]), marked(sides[index], tag));
  return h("div", { class: "pair" }, side(0, "del"), side(1, "ins"));
}

export function marked(pieces, tag) {
  const last = pieces.length - 1;
  const drawn = pieces.map(([piece, isMarked], index) => {
    const head = index === 0 && last === 0 ? KEPT : isMarked ? KEPT : KEPT_AT_A_MARK;
    const tail = index === last ? KEPT_AT_THE_END : KEPT_AT_A_MARK;
    const content = folded(piece, head, tail);
    return isMarked
      ? h(tag, {}, /^[\r\n]+$/.test(piece) && h("span", { class: "line-end" }), content)
      : content;
  });
  return h("pre", {}, drawn);
}

/** Returns a unified diff, with its lines coloured. */
export function patch(recorded) {
  let isInHunk = false;
  const lines = (recorded.match(/[^\n]*\n|[^\n]+/g) ?? []).map((line) => {
    if (line.startsWith("diff ")) isInHunk = false;
    const tag = isInHunk ? ({ "+": "ins", "-": "del" }[line[0]] ?? "span") : "b";
    if (line.startsWith("@@")) isInHunk = true;
    return h(tag, {}, printable(line));
  });
  return h("pre", {}, lines);
}

/** Returns something that was said, under the name of who said it. */
export function block({ speaker, kind, title, text: words, fields = [], url }, wanted) {
  const name = withMatches(title, kind === "call" && wanted).map(([piece, isMarked]) =>
    isMarked ? h("mark", {}, piece) : piece,
  );
  const entries = fields.map(([field, value]) => [
    h("dt", {}, text(field, wanted)),
    h("dd", {}, text(value, wanted)),
  ]);
  const content = [
    words && text(words, wanted),
    fields.length > 0 && h("dl", { class: "fields" }, entries),
    kind === "image" && image(url),
  ];
  const classes = `block from-${speaker} ${kind}`;
  if (kind !== "tools")
    return h("div", { class: classes }, h("p", { class: "who" }, name), content);
  const folder = h("details", { class: classes }, h("summary", { class: "who" }, name), content);
  folder.open = Boolean(folder.querySelector("mark"));
  return folder;
}

function image(url) {
  if (DRAWN_IMAGE.test(url ?? ""))
    return h("img", { src: url, alt: "An image that was sent to the model" });
  if (!url) return h("p", { class: "note" }, "The run does not hold this image.");
  return [h("p", { class: "note" }, "It was not loaded. The request gave it as:"), text(url)];
}

function folded(piece, head, tail) {
  const start = Math.min(
    piece.slice(0, head.characters).split("\n", head.lines).join("\n").length + 1,
    head.characters,
  );
  const end =
    piece.length - piece.slice(-tail.characters).split("\n").slice(-tail.lines).join("\n").length;
  if (end - start < LEAST_FOLDED) return printable(piece);
  const hidden = piece.slice(start, end);
  const lines = hidden.split("\n").length - 1;
  const onclick = () => {
    const shown = h("span", { tabindex: -1 }, printable(hidden));
    button.replaceWith(shown);
    shown.focus({ preventScroll: true });
  };
  const button = h(
    "button",
    { class: "unfold", onclick },
    `Show ${lines > 1 ? counted(lines, "more line") : counted(hidden.length, "more character")}`,
  );
  return [printable(piece.slice(0, start)), button, printable(piece.slice(end))];
}
