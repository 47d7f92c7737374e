// The runs, the slices of their bills, and the keys by which both are filtered and grouped.

const RUN_KEYS = ["tool", "task", "run", "result", "ended", "project"];
const SLICE_KEYS = {
  model: (slice) => slice.model,
  provider: (slice) => slice.provider,
  thread: (slice) => slice.thread,
  day: (slice) => slice.hour?.slice(0, 10),
  week: (slice) => slice.week,
  month: (slice) => slice.hour?.slice(0, 7),
};
const YIELD_TO_LABELS = ["project", "week", "month", "ended"];
const TERM = /(?:("(?:\\.|[^"\\])*"|[^\s="]+)=)?("(?:\\.|[^"\\])*"|\S*)/g;

export class Catalog {
  /** Each key's function from a slice to its value. */
  keys = new Map();

  constructor(document) {
    this.caveats = document.caveats;
    this.timezone = document.timezone;
    this.isAuditing = document.is_auditing;
    this.labels = Object.keys(document.labels);
    const labels = Object.values(document.labels);
    this.runs = rowsOf(document.runs);
    this.runs.forEach((run, index) => {
      run.key = document.keys[index];
      run.isAudited = document.is_audited[index];
      run.labels = labels.map((values) => values[index]);
      run.slices = [];
    });
    for (const slice of rowsOf(document.slices)) {
      slice.run = this.runs[slice.run_index];
      slice.run.slices.push(slice);
    }
    for (const key of RUN_KEYS) this.keys.set(key, (slice) => slice.run[key]);
    for (const [key, read] of Object.entries(SLICE_KEYS)) this.keys.set(key, read);
    this.labels.forEach((name, index) => {
      if (!this.keys.has(name) || YIELD_TO_LABELS.includes(name))
        this.keys.set(name, (slice) => slice.run.labels[index]);
    });
  }

  /**
   * Returns the runs that fit a filter, each with those of its slices that fit.
   * A word may stand in any fact of a run. KEY=VALUE means what it does to `cost --where`.
   */
  matching(filter) {
    const words = [];
    const conditions = [];
    for (const [, key, value] of filter.matchAll(TERM)) {
      const wanted = unquoted(value).toLowerCase();
      if (key) conditions.push(this.#condition(unquoted(key), wanted));
      else if (wanted) words.push(wanted);
    }
    const fits = (slice) => conditions.every((condition) => condition(slice));
    return this.runs
      .filter((run) => words.every((word) => hasWord(run, word)))
      .map((run) => ({ run, slices: run.slices.filter(fits) }))
      .filter(
        ({ run, slices }) =>
          slices.length || (!run.slices.length && fits({ run, model: run.model })),
      );
  }

  #condition(key, wanted) {
    if (key === "wasted" && !this.keys.has(key))
      return ({ run }) => run.slices.some((slice) => slice.kind === wanted);
    const read = this.keys.get(key) ?? this.keys.get(key.toLowerCase());
    if (!read)
      throw new Error(`There is no key ${key}. Use ${[...this.keys.keys()].join(", ")} or wasted.`);
    return (slice) => String(read(slice) ?? "").toLowerCase() === wanted;
  }
}

/** Returns a filter's term for a key's value. */
export function term(key, value) {
  const quoted = (text) => (/^[^\s="]+$/.test(text) ? text : JSON.stringify(text));
  return `${quoted(key)}=${quoted(String(value ?? ""))}`;
}

export function modelsOf(run, slices = run.slices) {
  const models = slices.length ? slices.map((slice) => slice.model) : [run.model];
  return [...new Set(models)].filter(Boolean);
}

export function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

function hasWord(run, word) {
  if (word === "pass" || word === "fail") return run.result === word;
  run.facts ??= [
    run.key,
    run.tool,
    run.task,
    run.ended,
    run.project,
    ...modelsOf(run),
    ...run.labels,
  ]
    .join("\n")
    .toLowerCase();
  return run.facts.includes(word);
}

function unquoted(text) {
  try {
    return text.startsWith('"') ? JSON.parse(text) : text;
  } catch {
    return text.slice(1); // still being typed
  }
}

function rowsOf(columns) {
  const entries = Object.entries(columns);
  return entries[0][1].map((_, index) => {
    const row = {};
    for (const [name, values] of entries) row[name] = values[index];
    return row;
  });
}
