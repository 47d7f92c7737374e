// Two groups, paired task by task. A report has no Python, so this repeats analysis/compare.py,
// and a test holds the two equal.

import { groupBy } from "catalog";
import { tokensOf, total } from "totals";

const FEWEST_TASKS = 6;
const LEVEL = 0.05;
const Z = 1.959963984540054;

/** Returns the runs for each value of a key. A run has the value that most of its tokens have. */
export function armsOf(matches, read) {
  const weightOf = (slices) => slices.reduce((sum, slice) => sum + (tokensOf(slice) ?? 0), 0);
  const runs = matches
    .filter(({ run, slices }) => slices.length && !run.is_rerun)
    .map(({ run, slices }) => {
      const [[arm]] = [...groupBy(slices, read)].sort((a, b) => weightOf(b[1]) - weightOf(a[1]));
      const sum = total(slices);
      sum.cost &&= Number(sum.cost.toFixed(10)); // or the order of adding could break a tie
      return { arm, task: run.task, result: run.result, sum };
    });
  return groupBy(
    runs.filter((run) => run.arm != null),
    (run) => String(run.arm),
  );
}

/** Compares two groups of runs on the tasks that they share. Repeats of a task are averaged first. */
export function compare(firstRuns, secondRuns) {
  const [first, second] = [firstRuns, secondRuns].map(byTask);
  const tasks = [...first.keys()].filter((task) => second.has(task)).sort();
  const both = tasks.map((task) => [first.get(task), second.get(task)]);
  const differences = (name) =>
    both
      .filter((pair) => pair.every((one) => one[name] != null))
      .map(([a, b]) => a[name] - b[name]);
  const passes = differences("passed");
  return {
    tasks: tasks.length,
    wins: passes.filter((one) => one > 0).length,
    losses: passes.filter((one) => one < 0).length,
    ties: passes.filter((one) => one === 0).length,
    only_first: tasks.filter(
      (_, index) => both[index][0].passed > 0 && both[index][1].passed === 0,
    ),
    only_second: tasks.filter(
      (_, index) => both[index][1].passed > 0 && both[index][0].passed === 0,
    ),
    median_tokens: [0, 1].map((side) => median(both.map((pair) => pair[side].tokens))),
    pass_rate: ofRates(passes),
    cost_usd: ofAmounts(differences("cost")),
  };
}

/** Tells whether both the interval and the exact sign test speak against chance. */
export function isClear({ low, high, p_value }) {
  return (low > 0 || high < 0) && p_value < LEVEL;
}

function byTask(runs) {
  const tasks = groupBy(
    runs.filter((run) => run.task != null),
    (run) => run.task,
  );
  return new Map(
    [...tasks].map(([task, repeats]) => [
      task,
      {
        passed: mean(repeats.map((run) => run.result && Number(run.result === "pass"))),
        cost: mean(repeats.map((run) => (run.sum.unpriced ? null : run.sum.cost))),
        tokens: median(repeats.map((run) => run.sum.tokens)),
      },
    ]),
  );
}

/** Returns Agresti and Min's interval for paired proportions. */
function ofRates(differences) {
  const tasks = differences.length;
  if (tasks < FEWEST_TASKS) return { tasks, mean: mean(differences) };
  const padded = tasks + 2;
  const centre = sum(differences) / padded;
  const error =
    Math.sqrt(sum(differences.map((one) => one * one)) + 1 - sum(differences) ** 2 / padded) /
    padded;
  const [low, high] = [Math.max(centre - Z * error, -1), Math.min(centre + Z * error, 1)];
  return { tasks, mean: mean(differences), low, high, p_value: signTest(differences) };
}

/** Returns Student's interval, with the quantile from its Cornish-Fisher series. */
function ofAmounts(differences) {
  const [tasks, centre] = [differences.length, mean(differences)];
  if (tasks < FEWEST_TASKS) return { tasks, mean: centre };
  const free = tasks - 1;
  let t = Z + (Z ** 3 + Z) / (4 * free) + (5 * Z ** 5 + 16 * Z ** 3 + 3 * Z) / (96 * free ** 2);
  t += (3 * Z ** 7 + 19 * Z ** 5 + 17 * Z ** 3 - 15 * Z) / (384 * free ** 3);
  const error = Math.sqrt(sum(differences.map((one) => (one - centre) ** 2)) / free / tasks);
  return {
    tasks,
    mean: centre,
    low: centre - t * error,
    high: centre + t * error,
    p_value: signTest(differences),
  };
}

function signTest(differences) {
  const [up, down] = [
    differences.filter((one) => one > 0).length,
    differences.filter((one) => one < 0).length,
  ];
  if ((up - down) * sum(differences) <= 0) return 1;
  let logChance = -(up + down) * Math.LN2; // in logarithms, since 2 to the 1,024th is past a float
  let tail = 0;
  for (let heads = 0; heads <= Math.min(up, down); heads++) {
    tail += Math.exp(logChance);
    logChance += Math.log((up + down - heads) / (heads + 1));
  }
  return Math.min(2 * tail, 1);
}

function sum(numbers) {
  return numbers.reduce((a, b) => a + b, 0);
}

export function mean(numbers) {
  const known = numbers.filter((number) => number != null);
  return known.length ? sum(known) / known.length : null;
}

function median(numbers) {
  const known = numbers.filter((number) => number != null).sort((a, b) => a - b);
  return mean([known[(known.length - 1) >> 1], known[known.length >> 1]]);
}
