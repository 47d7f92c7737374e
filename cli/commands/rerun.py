"""`rerun`."""

from typing import TYPE_CHECKING, Literal

import click

from reheard.cli import options
from reheard.cli.recording_options import tool_options, with_settings
from reheard.cli.sandbox_options import with_sandbox
from reheard.cli.views import notices

if TYPE_CHECKING:
    from reheard.lab.record.session import Settings
    from reheard.sandbox.options import SandboxOptions
    from reheard.sandbox.tasks.task import Task


def _round_or_auto(
    ctx: click.Context, param: click.Parameter, value: str | None
) -> int | str | None:
    if value is None or value == "auto":
        return value
    if not (value.isdecimal() and int(value)):
        raise click.BadParameter("give a round, counted from 1, or auto")
    return int(value)


@click.command()
@options.run_name
@click.option("--strict", is_flag=True, help="Stop at the first divergence, and exit with 1.")
@click.option(
    "--live-from",
    callback=_round_or_auto,
    metavar="ROUND",
    help="Go on with the real model, at its price, from this round. `auto` is the first whose "
    "tool output differs.",
)
@click.option("--pace", "paced", is_flag=True, help="Keep the recorded timing.")
@with_settings
@tool_options
@options.tasks
@options.grade
@with_sandbox
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
def rerun(
    name: str,
    strict: bool,
    live_from: int | Literal["auto"] | None,
    paced: bool,
    settings: "Settings",
    timeout: float | None,
    variables: dict[str, str],
    tasks: "dict[str, Task]",
    grade: str | None,
    sandbox: "SandboxOptions",
    command: tuple[str, ...],
) -> None:
    """Run today's tool against a run's recorded replies.

    It works in a sandbox, on the workspace as it was, and the result is a new, graded run. No model
    is called unless you pass --live-from.

    \b
      reheard rerun last
      reheard rerun last --strict -- python agent.py --parser new
    """
    from reheard.cli.views.record import print_rerun
    from reheard.lab.rerun import run as lab
    from reheard.replay.rescore.setups import SetupOverrides
    from reheard.traces.store.find import open_run

    run = open_run(name)
    job = lab.Rerun(
        overrides=SetupOverrides(tasks=tasks, grade=grade),
        sandbox=sandbox,
        command=command,
        variables=variables,
        timeout=timeout,
        strict=strict,
        live_from=live_from,
        paced=paced,
    )
    with notices.held():
        reran = lab.rerun(run, job, settings)
    print_rerun(run, reran)
    raise click.exceptions.Exit(1 if job.strict and reran.divergences else reran.recorded.exit_code)
