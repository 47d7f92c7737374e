// Marks in a text: what was searched for, and where two texts differ.
// A marked text is a list of pieces, each [text, isMarked].

const MOST_CELLS = 2_000_000;
const LEAST_SHARED = 0.4;
const SHORT = 20;

/** Returns a pattern that finds a text as it is, in any letter case. */
export function patternOf(text, flags = "") {
  return new RegExp(text.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"), `iu${flags}`);
}

export function withMatches(text, wanted) {
  const pieces = [];
  let end = 0;
  for (const match of wanted ? text.matchAll(patternOf(wanted, "g")) : []) {
    pieces.push([text.slice(end, match.index), false], [match[0], true]);
    end = match.index + match[0].length;
  }
  return [...pieces, [text.slice(end), false]];
}

/** Returns both texts with their differences marked: by word, in lines that are much alike. */
export function withDifferences(before, after) {
  const sides = [[], []];
  const add = ({ texts, differs }) => {
    for (const side of [0, 1]) if (texts[side]) sides[side].push([texts[side], differs]);
  };
  for (const lines of hunks(
    ...[before, after].map((text) => text.match(/[^\n]*\n|[^\n]+/g) ?? []),
  )) {
    const words = lines.differs
      ? hunks(...lines.texts.map((text) => text.match(/[\p{L}\p{N}_]+|[ \t]+|./gsu) ?? []))
      : [];
    const shared = words.reduce(
      (sum, hunk) => sum + (hunk.differs ? 0 : hunk.texts[0].trim().length),
      0,
    );
    const lengths = lines.texts.map((text) => text.trim().length);
    const isAlike =
      lines.differs &&
      (Math.max(...lengths) < SHORT || shared >= LEAST_SHARED * Math.min(...lengths));
    (isAlike ? words : [lines]).forEach(add);
  }
  return sides;
}

/** Splits two lists of tokens into stretches that are equal, and stretches that differ. */
function hunks(left, right) {
  const found = [];
  const add = (differs, one, other) => {
    if (found.at(-1)?.differs !== differs) found.push({ differs, texts: ["", ""] });
    found.at(-1).texts[0] += one;
    found.at(-1).texts[1] += other;
  };
  const shortest = Math.min(left.length, right.length);
  let [start, end] = [0, 0];
  while (start < shortest && left[start] === right[start]) start++;
  while (end < shortest - start && left.at(-1 - end) === right.at(-1 - end)) end++;
  const [a, b] = [left, right].map((tokens) => tokens.slice(start, tokens.length - end));
  for (const token of left.slice(0, start)) add(false, token, token);
  if (a.length * b.length > MOST_CELLS) add(true, a.join(""), b.join(""));
  else align(a, b, add);
  for (const token of left.slice(left.length - end)) add(false, token, token);
  return found;
}

/** Walks a longest common subsequence. */
function align(a, b, add) {
  const width = b.length + 1;
  const longest = new Uint16Array((a.length + 1) * width);
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      const at = i * width + j;
      longest[at] =
        a[i] === b[j]
          ? longest[at + width + 1] + 1
          : Math.max(longest[at + width], longest[at + 1]);
    }
  }
  for (let i = 0, j = 0; i < a.length || j < b.length; ) {
    if (a[i] === b[j]) add(false, a[i++], b[j++]);
    else if (
      j === b.length ||
      (i < a.length && longest[(i + 1) * width + j] >= longest[i * width + j + 1])
    )
      add(true, a[i++], "");
    else add(true, "", b[j++]);
  }
}
