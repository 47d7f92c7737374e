"""`record`."""

from typing import Any

import click

from reheard.cli import options
from reheard.cli.recording_options import bridge_options, proxy_options, settings_from, tool_options
from reheard.cli.views import notices


@click.command(context_settings={"allow_interspersed_args": False})
@proxy_options
@bridge_options
@tool_options
@options.staging
@click.option(
    "--no-snapshot",
    "snapshot",
    flag_value=False,
    default=True,
    help="Keep no copy of the workspace.",
)
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
def record(**given: Any) -> None:
    """Run a tool, and record its model calls.

    The tool runs where you stand, keeps its terminal, signals and exit code, and needs no
    configuration. With --task it works on a copy in a sandbox instead. In its command, {prompt}
    stands for the task's prompt, and {base_url} for the proxy in front of --upstream.

    \b
      reheard record -- claude -p "fix the tests"
      reheard record --upstream http://localhost:8000/v1 -- python agent.py
      reheard record --task tasks/half -- reheard agent "{prompt}"
    """
    from reheard.cli.views.record import say_outcome
    from reheard.lab.record import run as lab

    with notices.held():
        recorded = lab.record(options.build(lab.Job, given), settings_from(given))
    say_outcome(recorded)
    raise click.exceptions.Exit(recorded.exit_code)
