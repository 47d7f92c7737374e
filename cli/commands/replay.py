"""`replay`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from reheard.cli import options
from reheard.cli.sandbox_options import with_sandbox
from reheard.cli.views import notices

_GATES = ("lost", "changed", "recovered", "missed")


def _gates(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> list[str]:
    choice = click.Choice(_GATES, case_sensitive=False)
    return [choice.convert(word, param, ctx) for word in options.listed(ctx, param, values)]


@click.command()
@options.run_names(required=True)
@click.option("--parser", default="builtin", show_default=True, metavar="SPEC", help="The new one.")
@click.option(
    "--baseline",
    metavar="SPEC",
    help="The old one.  [default: the same parser at git's HEAD, or else commonmark]",
)
@click.option("--guard", metavar="SPEC", help="Compare a stall guard too.")
@click.option(
    "--guard-baseline", metavar="SPEC", help="[default: the same guard at HEAD, or else builtin]"
)
@click.option(
    "--fail-on",
    multiple=True,
    callback=_gates,
    metavar="KIND,...",
    help="Exit with 1 if a round is lost, changed or recovered, or a stall is now missed.",
)
@click.option(
    "--emit-cases",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Write the differing replies as JSONL, for your own tests.",
)
@click.option(
    "--all/--brief",
    "show_all",
    default=None,
    help="Show every differing round in full, or one for each cause.  [default: all, up to ten]",
)
@options.python
@click.option(
    "--parser-timeout",
    default="5s",
    show_default=True,
    callback=options.duration,
    metavar="TIME",
    help="For one reply.",
)
@click.option("--execute", is_flag=True, help="Run each parser's actions in a sandbox, and grade.")
@options.task
@options.grade
@with_sandbox
@click.option(
    "--runner",
    "runners",
    multiple=True,
    callback=options.pairs,
    metavar="LANG=COMMAND",
    help="The interpreter for a language. It gets the code on stdin, or in {file}.",
)
@click.option(
    "--action-timeout", default="60s", show_default=True, callback=options.duration, metavar="TIME"
)
@click.option(
    "--jobs",
    type=click.IntRange(1),
    metavar="N",
    help="Runs executed at a time.  [default: one a core]",
)
@options.cluster
@options.output_format
def replay(
    names: tuple[str, ...],
    parser: str,
    baseline: str | None,
    guard: str | None,
    guard_baseline: str | None,
    fail_on: list[str],
    emit_cases: Path | None,
    show_all: bool | None,
    python: str | None,
    parser_timeout: float,
    execute: bool,
    runners: dict[str, str],
    action_timeout: float,
    jobs: int | None,
    cluster: str | None,
    format: str,
    **staging: Any,
) -> None:
    """Show what a change of parser does to past runs. No model is called.

    \b
    A SPEC is one of:
      builtin, commonmark        ours, with and without repairs
      FILE.py:FUNC, MODULE:FUNC  a Python function of the reply's text
      cmd:COMMAND                any program that speaks JSON lines
      git:REV:SPEC               a function or command at a revision
      pypi:NAME==VERSION:MODULE:FUNC

    \b
      reheard replay last
      reheard replay runs/ --parser agent.py:parse --fail-on lost,changed
      reheard replay last --execute
    """
    from reheard.replay.cases import write_cases
    from reheard.replay.diff import Comparison
    from reheard.replay.parsers.specs import Loader
    from reheard.traces.store.find import find_runs

    if not execute and (staging["task"] or staging["grade"] or runners or cluster):
        raise click.UsageError("--task, --grade, --runner and --cluster need --execute")
    runs = find_runs(*names)
    with ExitStack() as stack:
        parsers = stack.enter_context(Loader(python, parser_timeout).open_pair(parser, baseline))
        guards = None
        if guard or guard_baseline:
            loader = Loader(python, parser_timeout, "guard")
            guards = stack.enter_context(loader.open_pair(guard or "builtin", guard_baseline))
        comparison = Comparison(*parsers, guards)
        with comparison.replaying(runs, keep_steps=execute) as replaying:
            from reheard.cli.views import cost as cost_views
            from reheard.cli.views import (
                replay as replay_view,  # slow to load, so while workers work
            )

            bill = cost_views.bill_of(runs)
            results = list(notices.progress(replaying, "Replaying", len(runs)))
        comparison.check()
    if execute:
        from reheard.common.parallel import cores
        from reheard.replay.rescore.commands import Executor
        from reheard.replay.rescore.execute import Rescorer, SetupOverrides

        rescorer = Rescorer(
            staging=SetupOverrides(**staging),
            executor=Executor(runners),
            action_seconds=action_timeout,
        )
        with options.workers(cluster, jobs, usual=min(cores(), len(runs))) as workers:
            list(notices.progress(rescorer.rescore(results, workers), "Executing", len(runs)))
    if emit_cases:
        write_cases(results, emit_cases)
    view = replay_view.ReplayView(comparison, results, bill)
    view.print(format, show_all=show_all)
    if failed := [f"{view.totals[gate]:,} {gate}" for gate in fail_on if view.totals[gate]]:
        notices.notice(f"failing, as asked, on {' and '.join(failed)}")
        raise click.exceptions.Exit(1)
