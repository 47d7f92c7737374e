"""`rerun`."""

from typing import Any

import click

from reheard.cli import options
from reheard.cli.recording_options import bridge_options, proxy_options, settings_from, tool_options
from reheard.cli.sandbox_options import with_sandbox
from reheard.cli.views import notices


def _round_or_auto(ctx: click.Context, param: click.Parameter, value: str | None) -> Any:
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
@proxy_options
@bridge_options
@tool_options
@options.task
@options.grade
@with_sandbox
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
def rerun(name: str, **given: Any) -> None:
    """Run today's tool against a run's recorded replies.

    It works in a sandbox, on the workspace as it was, and the result is a new, graded run. No model
    is called unless you pass --live-from.

    \b
      reheard rerun last
      reheard rerun last --strict -- python agent.py --parser new
    """
    from reheard.cli.views.record import say_rerun
    from reheard.lab import rerun as lab
    from reheard.replay.rescore.execute import SetupOverrides
    from reheard.traces.store.find import open_run

    run = open_run(name)
    job = options.build(lab.Rerun, given | {"staging": options.build(SetupOverrides, given)})
    with notices.held():
        reran = lab.rerun(run, job, settings_from(given))
    say_rerun(run, reran)
    raise click.exceptions.Exit(1 if job.strict and reran.divergences else reran.recorded.exit_code)
