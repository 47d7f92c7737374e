// The documents of `reheard report`. Each run lies gzipped in the page until it is asked for.

import { patternOf } from "marks";

const CONTEXT = 60;
const KEPT_RUNS = 4;
const SEARCHED_AT_ONCE = 16;

export function inReport() {
  const catalog = unpacked("runs");
  const recent = new Map();

  async function documents(key) {
    const index = (await catalog).keys.indexOf(key);
    if (index < 0) throw new Error(`There is no run ${key} here.`);
    if (!recent.has(key)) recent.set(key, unpacked(`run-${index}`));
    if (recent.size > KEPT_RUNS) recent.delete(recent.keys().next().value);
    const found = await recent.get(key);
    if (found) return found;
    throw new Error(
      `The rounds of ${key} were left out to keep this report within its size. Its figures count. \`reheard view\` shows every run in full.`,
    );
  }

  async function search(text, most) {
    const { keys, runs } = await catalog;
    const newestFirst = [...keys.keys()].sort((a, b) => runs.started[b] - runs.started[a]);
    const pattern = patternOf(text);
    const hits = [];
    for (let start = 0; start < keys.length && hits.length < most; start += SEARCHED_AT_ONCE) {
      const batch = newestFirst.slice(start, start + SEARCHED_AT_ONCE);
      const searched = batch.map(async (index) => {
        const run = await unpacked(`run-${index}`);
        return run ? hitsIn(run, pattern).map((hit) => ({ run: keys[index], hit })) : [];
      });
      for (const hit of (await Promise.all(searched)).flat()) hits.push(hit);
    }
    return hits.slice(0, most);
  }

  const outline = async (key) => (await documents(key)).outline;
  return {
    async *watchRuns() {
      yield catalog;
    },
    async *watchOutline(key) {
      yield outline(key);
    },
    runs: () => catalog,
    outline,
    findings: async (key) => (await documents(key)).findings,
    fingerprints: async (key) => (await documents(key)).fingerprints,
    contents: async (key, seqs) =>
      (await documents(key)).contents.filter((one) => seqs.includes(one.seq)),
    search,
    parser: () => unpacked("parser"),
    leftOut: async () =>
      (await catalog).keys.filter((_, index) => !document.getElementById(`data-run-${index}`))
        .length,
  };
}

async function unpacked(name) {
  const element = document.getElementById(`data-${name}`);
  if (!element) return null;
  const characters = atob(element.textContent);
  const bytes = new Uint8Array(characters.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = characters.charCodeAt(index);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).json();
}

/** Does as `hits_in` in search.py. A report has one of `contents` for each row of its outline. */
function hitsIn({ outline, contents }, pattern) {
  const hits = new Map();
  outline.rows.forEach(({ thread, round }, index) => {
    for (const [where, text] of said(contents[index], pattern)) {
      const found = !hits.has(`${thread}.${round}`) && pattern.exec(text);
      if (!found) continue;
      const end = found.index + found[0].length;
      const before = text.slice(Math.max(found.index - CONTEXT, 0), found.index);
      hits.set(`${thread}.${round}`, {
        thread,
        round,
        where,
        before,
        match: found[0],
        after: text.slice(end, end + CONTEXT),
      });
    }
  });
  return [...hits.values()];
}

function* said(
  { changes = [], request = [], reply = [], repaired = [], answer = [], error },
  pattern,
) {
  for (const { title, before = "", after = "" } of changes) {
    if (!pattern.test(before)) yield [title, after];
  }
  for (const { kind, title, text = "", fields = [] } of [
    ...request,
    ...reply,
    ...repaired,
    ...answer,
  ]) {
    for (const one of [kind === "call" ? title : "", text, ...fields.flat()]) yield [title, one];
  }
  if (error) yield ["Error", error];
}
