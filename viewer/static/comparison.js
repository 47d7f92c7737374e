// The paired comparison of any two groups of runs.

import { go, here, linkWith } from "address";
import { term } from "catalog";
import { dollarTick, dotChart } from "charts";
import { h } from "dom";
import { count, counted, dollars, percent, tokens } from "format";
import { armsOf, compare, isClear, mean } from "paired";

const MOST_ARMS = 8;
const MOST_TASKS_NAMED = 40;
const UNPAIRABLE = ["run", "task", "result"];

/** `narrowed` makes the address of the runs that fit some further terms. */
export function comparison(catalog, matches, narrowed) {
  const { params } = here();
  const keys = [...catalog.keys.keys()].filter((key) => !UNPAIRABLE.includes(key));
  const likely = keys.includes(params.compare)
    ? [params.compare]
    : [params.by, "model", "tool", ...catalog.labels];
  let key, arms, pair;
  for (key of likely.filter((one) => keys.includes(one))) {
    arms = armsOf(matches, catalog.keys.get(key));
    pair = closestPair(arms);
    if (pair) break;
  }
  if (!pair && !params.compare && matches.length < 2) return null;
  const names = [...arms.keys()].sort();
  const [first, second] = [params.first, params.second].map((name, side) =>
    arms.has(name) ? name : (pair ?? names)[side],
  );
  const pick = (side) => (value) => ({ compare: key, first, second, [side]: value });
  const controls = h(
    "div",
    { class: "controls" },
    choice("compare", "By", keys, key, (value) => ({ compare: value, first: null, second: null })),
    names.length > 1 && [
      choice("first", "First", names, first, pick("first")),
      choice("second", "Second", names, second, pick("second")),
    ],
  );
  const result = names.length > 1 && first !== second && compare(arms.get(first), arms.get(second));
  const taskLink = (task) => h("a", { href: narrowed([term("task", task)]) }, task);
  const words = result.tasks
    ? inWords(result, first, second, taskLink)
    : h(
        "p",
        { class: "note" },
        `Comparing needs runs of the same task under two values of ${key}.`,
      );
  return [
    h("h2", {}, "Task by task"),
    controls,
    h("div", { class: "halves" }, words, costAgainstPasses(arms)),
  ];
}

function choice(name, words, values, chosen, changesFor) {
  const onchange = (event) => go(linkWith(changesFor(event.target.value)));
  const options = values.map((value) => h("option", { value, selected: value === chosen }, value));
  // Its handler knows the other choices, so an old element must not pass for a new one.
  return h(
    "label",
    {},
    words,
    h(
      "select",
      { id: `choice-${name}`, onchange, "data-state": JSON.stringify(changesFor("")) },
      options,
    ),
  );
}

function largest(arms) {
  return [...arms].sort((a, b) => b[1].length - a[1].length).slice(0, MOST_ARMS);
}

/** Returns the two of the largest groups that share the most tasks, if any do. */
function closestPair(arms) {
  const groups = largest(arms).map(([name, runs]) => [
    name,
    new Set(runs.map((run) => run.task).filter(Boolean)),
  ]);
  let best = { shared: 0 };
  for (const [first, own] of groups) {
    for (const [second, others] of groups.filter(([name]) => name > first)) {
      const shared = [...own].filter((task) => others.has(task)).length;
      if (shared > best.shared) best = { shared, pair: [first, second] };
    }
  }
  return best.pair;
}

function inWords(result, first, second, taskLink) {
  const line = (title, ...content) => [h("dt", {}, title), h("dd", {}, content)];
  const alone = (name, tasks) => {
    const more =
      tasks.length > MOST_TASKS_NAMED && `and ${count(tasks.length - MOST_TASKS_NAMED)} more`;
    const list = h(
      "p",
      { class: "tasks" },
      tasks.slice(0, MOST_TASKS_NAMED).map((task) => [taskLink(task), " "]),
      more,
    );
    return (
      tasks.length > 0 &&
      h(
        "details",
        {},
        h("summary", {}, `Only ${name} passed ${counted(tasks.length, "task")}`),
        list,
      )
    );
  };
  const points = (rate) => `${rate < 0 ? "-" : "+"}${Math.abs(rate * 100).toFixed(0)} points`;
  const money = (amount) => `${amount < 0 ? "-" : "+"}${dollars(Math.abs(amount))}`;
  return h(
    "div",
    { id: "paired" },
    h(
      "dl",
      { class: "facts" },
      line(
        counted(result.tasks, "shared task"),
        `${result.wins} won, ${result.losses} lost, ${result.ties} tied`,
      ),
      line("Pass rate", difference(result.pass_rate, points)),
      line("Cost a task", difference(result.cost_usd, money)),
      line("Median tokens", result.median_tokens.map(tokens).join(" against ")),
    ),
    h("p", { class: "note" }, "Each difference is the first less the second."),
    alone(first, result.only_first),
    alone(second, result.only_second),
  );
}

function difference(one, show) {
  if (one.mean == null) return "unknown";
  if (one.low == null) return `${show(one.mean)}, but there are too few tasks to tell`;
  const verdict = isClear(one) ? "is unlikely to be chance" : "could be chance";
  return [
    h("b", {}, show(one.mean)),
    ` (95%: ${show(one.low)} to ${show(one.high)}), which ${verdict}`,
  ];
}

function costAgainstPasses(arms) {
  const graded = [...arms]
    .map(([name, runs]) => [name, runs.filter((run) => run.result)])
    .filter(([, runs]) => runs.length);
  const isPriced = ([, runs]) => runs.every((run) => !run.sum.unpriced);
  const dots = largest(graded)
    .filter(isPriced)
    .map(([name, runs]) => {
      const [x, y] = [
        mean(runs.map((run) => run.sum.cost)),
        mean(runs.map((run) => Number(run.result === "pass"))),
      ];
      return {
        x,
        y,
        name: `${name}: ${percent(y)} of ${counted(runs.length, "run")}, at ${dollars(x)} a run`,
      };
    });
  const unpriced = largest(graded)
    .filter((arm) => !isPriced(arm))
    .map(([name]) => name);
  return h(
    "div",
    { id: "dots" },
    dots.length > 0 &&
      dotChart({
        title: "Pass rate against cost a graded run",
        dots,
        formatX: dollarTick,
        formatY: percent,
      }),
    unpriced.length > 0 &&
      h("p", { class: "note" }, `Not drawn, since their cost is unknown: ${unpriced.join(", ")}.`),
    graded.length > MOST_ARMS &&
      h(
        "p",
        { class: "note" },
        `These are the ${MOST_ARMS} largest of ${count(graded.length)} groups.`,
      ),
  );
}
