// The top of a run's page: its facts, token curve, threads, grade and diff.

import { link, roundLink } from "address";
import { groupBy, modelsOf } from "catalog";
import { columnChart } from "charts";
import { h } from "dom";
import { count, counted, tokens } from "format";
import { gradeEvidence, outcomeEvidence } from "outcome";
import { costOf } from "round";
import { endingBadge } from "runs_tables";
import { source } from "source";
import { resultBadge } from "table";
import { patch } from "text";
import { costText, tokensOf, total } from "totals";

const MOST_OTHER_RUNS = 6;

export function heading(key, { summary, is_recording, notices, rows }) {
  const ended = is_recording ? "recording" : summary.cut_short ? "cut short" : summary.ended;
  const facts = [
    ["Run", key],
    ["Tool", summary.tool],
    ["Model", modelsOf(summary, rows).join(", ")],
    [
      "Started",
      summary.started &&
        `${summary.started.slice(0, 16).replace("T", " ")} ${summary.started.match(/[+-]\d\d:\d\d$/)?.[0] ?? "UTC"}`,
    ],
    [
      "Ended",
      ended && [
        endingBadge(ended),
        Boolean(summary.exit_code) && `, exit code ${summary.exit_code}`,
      ],
    ],
    [
      "Rerun of",
      summary.rerun_of && h("a", { href: link("diff", [summary.rerun_of, key]) }, summary.rerun_of),
    ],
    ...Object.entries(summary.labels),
    ["Command", summary.command.length > 0 && h("code", {}, summary.command.join(" "))],
  ];
  const lost =
    summary.lost_calls > 0 &&
    `${counted(summary.lost_calls, "call")} could not be written, and no figure counts them.`;
  const unlogged =
    summary.unlogged_tokens > 0 &&
    `The tool counted ${counted(summary.unlogged_tokens, "token")} more than it logged.`;
  return [
    h("h1", {}, summary.task ?? key, " ", resultBadge(summary.result)),
    h(
      "dl",
      { class: "about" },
      facts.map(([name, value]) => value && h("div", {}, h("dt", {}, name), h("dd", {}, value))),
    ),
    [...notices, lost, unlogged].map((notice) => notice && h("p", { class: "notice" }, notice)),
  ];
}

/** Returns links that set this run beside others of its task. */
export async function otherRuns(key, task) {
  if (task == null) return null;
  const { keys, runs } = await source.runs();
  const others = [...keys.keys()].filter(
    (index) => runs.task[index] === task && keys[index] !== key,
  );
  const nameOf = (index) =>
    [runs.model[index] ?? keys[index], runs.result[index]?.toUpperCase()]
      .filter(Boolean)
      .join(", ");
  const links = others
    .slice(0, MOST_OTHER_RUNS)
    .map((index) =>
      h("a", { class: "button", href: link("diff", [key, keys[index]]) }, nameOf(index)),
    );
  const more =
    others.length > MOST_OTHER_RUNS && `and ${count(others.length - MOST_OTHER_RUNS)} more`;
  return (
    others.length > 0 &&
    h("p", { class: "pager" }, h("span", {}, "Set beside another run of this task:"), links, more)
  );
}

export function tokenCurve(key, rows, kindOf) {
  if (!rows.length) return null;
  const columns = rows.map((row) => ({
    label: String(row.round),
    parts: row.input == null ? null : [row.cache_read, row.input + row.cache_write, row.output],
    flags: [kindOf(row) && "wasted", row.cache_break && "change", row.has_failed && "bad"],
    get text() {
      const kind = kindOf(row) ? `, wasted: ${kindOf(row)}` : "";
      return `Round ${row.round}: ${tokens(tokensOf(row))} tokens, ${costOf(row)}${kind}`;
    },
    get href() {
      return roundLink(key, row.thread, row.round);
    },
  }));
  const series = [
    ["cached", "cached"],
    ["spent", "fresh"],
    ["output", "output"],
  ];
  const flags = [
    ["wasted", "wasted"],
    ["change", "cache broke"],
    ["bad", "failed"],
  ];
  const format = new Intl.NumberFormat("en-US", {
    notation: "compact",
    maximumSignificantDigits: 3,
  }).format;
  return h(
    "section",
    { class: "panel" },
    h("h2", {}, "Tokens by round"),
    columnChart({ title: "Tokens by round", columns, series, flags, format }),
  );
}

/** Returns the threads, each under the one that started it. */
export function threadTree(key, outline, slices, shown) {
  const byThread = groupBy(slices, (slice) => slice.thread);
  if (byThread.size < 2) return null;
  const bySeq = new Map(outline.rows.map((row) => [row.seq, row]));
  const threads = byThread.has(0)
    ? [...outline.threads, { thread: 0, prompt: "" }]
    : outline.threads;
  const children = groupBy(threads, ({ started_by }) => bySeq.get(started_by)?.thread || null);
  const entry = ({ thread, prompt, started_by }) => {
    const sum = total(byThread.get(thread));
    const name = thread
      ? `Thread ${thread}${thread === outline.main_thread ? " (main)" : ""}`
      : "Outside any thread";
    const start = bySeq.get(started_by);
    const facts = [
      start && `from round ${start.round}`,
      counted(sum.calls, "call"),
      costText(sum),
      sum.wasted > 0 && `${sum.wasted} wasted`,
    ];
    const anchor = h(
      "a",
      { href: link("run", [key], { thread }), "aria-current": thread === shown && "true" },
      name,
    );
    return h(
      "li",
      {},
      anchor,
      h("span", { class: "note" }, ` ${facts.filter(Boolean).join(", ")}`),
      h("small", {}, prompt),
      list(thread),
    );
  };
  const list = (parent) => children.has(parent) && h("ul", {}, children.get(parent).map(entry));
  return h(
    "section",
    { class: "panel" },
    h("h2", {}, "Threads"),
    h("div", { class: "tree" }, list(null)),
  );
}

export function evidence({ summary, diff }) {
  const folder = (title, content, isOpen) =>
    h("details", { class: "panel", open: isOpen }, h("summary", {}, title), content);
  return [
    summary.outcome && folder("What the rerun shows", outcomeEvidence(summary.outcome), true),
    summary.grade && folder("The grader", gradeEvidence(summary.grade)),
    diff != null &&
      folder(
        "The final diff",
        diff ? patch(diff) : h("p", { class: "note" }, "It is empty: nothing was changed."),
      ),
  ];
}
