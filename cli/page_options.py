"""The options with which `view` and `report` also show a parser change."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import TYPE_CHECKING

import click

from reheard.cli import options
from reheard.cli.sandbox_options import with_lazy_sandbox
from reheard.cli.views import notices

if TYPE_CHECKING:
    from reheard.analysis.prices.own import OwnPrice
    from reheard.sandbox.options import SandboxOptions
    from reheard.sandbox.tasks.task import Task
    from reheard.traces.store.run import Run
    from reheard.viewer.parser_change import ParserChange

type LoadChange = Callable[[Callable[[], Sequence[Run]], Sequence[OwnPrice]], ParserChange | None]
"""Finds the runs and replays them, if a change was asked for."""

_OPTIONS = options.together(
    click.option("--parser", metavar="SPEC", help="Also show the rounds that this parser changes."),
    click.option("--baseline", metavar="SPEC", help="As for replay."),
    options.python,
    click.option("--execute", is_flag=True, help="Also show the new grades, with their evidence."),
    options.tasks,
    options.grade,
    click.option("--each-round", is_flag=True, help="As for replay."),
)


def with_parser_change(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command those options, and passes them to it as one function, `load_change`."""

    @_OPTIONS
    @with_lazy_sandbox
    @wraps(command)
    def with_options(
        *,
        parser: str | None,
        baseline: str | None,
        python: str | None,
        execute: bool,
        tasks: "dict[str, Task]",
        grade: str | None,
        each_round: bool,
        load_sandbox: "Callable[[], SandboxOptions]",
        **own_options: object,
    ) -> None:
        if not execute and (tasks or grade or each_round):
            raise click.UsageError("--task, --grade and --each-round need --execute")

        def load_change(
            find: "Callable[[], Sequence[Run]]", prices: "Sequence[OwnPrice]"
        ) -> "ParserChange | None":
            if not (parser or baseline or execute):
                return None
            from reheard.lab.replay import replay
            from reheard.viewer.parser_change import parser_change

            rescorer = None
            if execute:
                from reheard.replay.rescore.execute import Rescorer
                from reheard.replay.rescore.setups import SetupOverrides

                overrides = SetupOverrides(tasks=tasks, grade=grade)
                rescorer = Rescorer(
                    overrides=overrides, sandbox=load_sandbox(), each_round=each_round
                )
            replayed = replay(
                find(),
                parser or "builtin",
                baseline,
                python=python,
                rescorer=rescorer,
                progress=notices.progress,
            )
            return parser_change(replayed.parser, replayed.baseline, replayed.results, prices)

        command(load_change=load_change, **own_options)

    return with_options
