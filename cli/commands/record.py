"""`record`."""

from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from reheard.cli import options
from reheard.cli.recording_options import tool_options, with_settings
from reheard.cli.sandbox_options import with_sandbox
from reheard.cli.views import notices

if TYPE_CHECKING:
    from reheard.lab.record.session import Settings
    from reheard.sandbox.options import SandboxOptions
    from reheard.sandbox.tasks.task import Task


@click.command(context_settings={"allow_interspersed_args": False})
@with_settings
@tool_options
@options.task
@options.grade
@with_sandbox
@click.option(
    "--no-snapshot",
    "snapshot",
    flag_value=False,
    default=True,
    help="Keep no copy of the workspace.",
)
@click.option("--view", is_flag=True, help="Watch the run in a browser.")
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
def record(
    settings: "Settings",
    sandbox: "SandboxOptions",
    command: tuple[str, ...],
    timeout: float | None,
    variables: dict[str, str],
    task: "Task | None",
    grade: str | None,
    snapshot: bool,
    view: bool,
) -> None:
    """Run a tool, and record its model calls.

    The tool runs where you stand, keeps its terminal, signals and exit code, and needs no
    configuration. With --task it works on a copy in a sandbox instead. In its command, {prompt}
    stands for the task's prompt, and {base_url} for the proxy in front of --upstream.

    \b
      reheard record -- claude -p "fix the tests"
      reheard record --upstream http://localhost:8000/v1 -- python agent.py
      reheard record --task tasks/half -- reheard agent "{prompt}"
    """
    from reheard.cli.views.record import print_outcome
    from reheard.lab.record import run as lab

    job = lab.Job(
        command=command,
        variables=variables,
        timeout=timeout,
        grade=grade,
        task=task,
        sandbox=sandbox,
        snapshot=snapshot,
    )
    with ExitStack() as stack:
        if view:
            from reheard.cli.views.viewer import viewing

            settings = replace(settings, on_start=stack.enter_context(viewing()))
        with notices.held():
            recorded = lab.record(job, settings)
        print_outcome(recorded)
    raise click.exceptions.Exit(recorded.exit_code)
