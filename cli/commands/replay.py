"""`replay`."""

import shlex
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from reheard.cli import options
from reheard.cli.sandbox_options import with_lazy_sandbox
from reheard.cli.views import notices

if TYPE_CHECKING:
    from reheard.sandbox.options import SandboxOptions
    from reheard.sandbox.tasks.task import Task

_GATES = ("lost", "changed", "recovered", "missed")


def _runners(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    runners = options.pairs(ctx, param, values)
    for language, line in runners.items():
        try:
            words = shlex.split(line)
        except ValueError as error:
            raise click.BadParameter(f"cannot read the command for {language}: {error}") from error
        if not words:
            raise click.BadParameter(f"give {language} a command, as in ruby=ruby")
    return runners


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
@click.option(
    "--stateless",
    is_flag=True,
    help="Your parsers keep nothing between replies, so run a copy on every core.",
)
@click.option("--execute", is_flag=True, help="Run each parser's actions in a sandbox, and grade.")
@options.tasks
@options.grade
@with_lazy_sandbox
@click.option(
    "--runner",
    "runners",
    multiple=True,
    callback=_runners,
    metavar="LANG=COMMAND",
    help="The interpreter for a language. It gets the code on stdin, or in {file}.",
)
@click.option(
    "--action-timeout",
    callback=options.duration,
    metavar="TIME",
    help="For one action.  [default: the tool's own, or else 60s]",
)
@click.option(
    "--state",
    type=click.Choice(["auto", "fresh", "kept"], case_sensitive=False),
    default="auto",
    help="Whether the folder, variables and Python names last between actions.  [default: auto]",
)
@click.option(
    "--shell",
    type=click.Choice(["auto", "bash", "sh"], case_sensitive=False),
    default="auto",
    help="The one in which the tool runs shell code.  [default: auto]",
)
@click.option("--each-round", is_flag=True, help="Also grade after every round.")
@click.option(
    "--no-cache", is_flag=True, help="Reuse nothing that an earlier replay ran or graded."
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
    stateless: bool,
    execute: bool,
    runners: dict[str, str],
    tasks: "dict[str, Task]",
    grade: str | None,
    load_sandbox: "Callable[[], SandboxOptions]",
    action_timeout: float | None,
    state: Literal["auto", "fresh", "kept"],
    shell: str,
    each_round: bool,
    no_cache: bool,
    jobs: int | None,
    cluster: str | None,
    format: str,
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
      reheard replay last --execute --each-round
    """
    from reheard.traces.store.find import find_runs

    if not execute and (tasks or grade or runners or cluster or each_round or state != "auto"):
        raise click.UsageError(
            "--task, --grade, --runner, --state, --each-round and --cluster need --execute"
        )
    runs = find_runs(*names)
    with ExitStack() as stack:
        rescorer = workers = None
        if execute:
            from reheard.common.parallel import cores

            workers = stack.enter_context(options.workers(cluster, jobs, min(cores(), len(runs))))
            if not cluster:
                workers.preload("reheard.replay.rescore.execute")
            from reheard.replay.rescore.execute import Rescorer
            from reheard.replay.rescore.setups import SetupOverrides

            rescorer = Rescorer(
                overrides=SetupOverrides(tasks=tasks, grade=grade),
                sandbox=load_sandbox(),
                state=None if state == "auto" else state,
                shell=None if shell == "auto" else shell,
                action_seconds=action_timeout,
                runners=runners,
                each_round=each_round,
                use_cache=not no_cache,
            )
        from reheard.lab import replay as lab

        replayed = lab.replay(
            runs,
            parser,
            baseline,
            guard=guard,
            guard_baseline=guard_baseline,
            python=python,
            parser_seconds=parser_timeout,
            stateless=stateless,
            rescorer=rescorer,
            workers=workers,
            progress=notices.progress,
        )
    from reheard.cli.views.replay import ReplayView
    from reheard.replay.cases import write_cases

    if emit_cases:
        write_cases(replayed.results, emit_cases)
    ReplayView(replayed).print(format, show_all=show_all)
    counts = {gate: getattr(replayed.totals, gate) for gate in fail_on}
    if failed := [f"{count:,} {gate}" for gate, count in counts.items() if count]:
        notices.notice(f"failing, as asked, on {' and '.join(failed)}")
        raise click.exceptions.Exit(1)
