"""The `reheard` command. Each subcommand imports what it needs only when it runs."""

import atexit
import errno
import gc
import sys
from io import TextIOWrapper
from typing import Any

import click

from reheard.cli.commands import (
    agent,
    audit,
    cost,
    delete,
    demo,
    grid,
    import_,
    record,
    replay,
    report,
    rerun,
    serve,
    tasks,
)
from reheard.cli.views import notices


def _explained(error: Exception) -> str:
    if not (isinstance(error, OSError) and error.strerror):
        return str(error)
    advice = (
        "free some room" if error.errno == errno.ENOSPC else "check the path and its permissions"
    )
    return f"{error.filename or 'a file'}: {error.strerror}; {advice}"


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of use

    def invoke(self, ctx: click.Context) -> Any:
        notices.install()
        atexit.register(gc.freeze)  # a last search for garbage is a tenth of a short command
        if isinstance(sys.stdout, TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # in a locale without Unicode
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly, as `| head` expects
        except Exception as error:
            from reheard.common.errors import ReheardError
            from reheard.common.text import one_line

            if not isinstance(error, ReheardError | OSError):
                raise
            notices.notice(one_line(_explained(error)))
            ctx.exit(2)


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="reheard")
def main() -> None:
    """Record a coding agent's model calls, replay them through a new parser, and get the bill.

    \b
      reheard demo
      reheard record -- aider --message "fix the tests"
      reheard replay last --parser agent.py:parse
      reheard cost
    """


for command in (
    demo.demo,
    record.record,
    serve.serve,
    import_.import_,
    cost.runs,
    cost.analyze,
    audit.audit,
    replay.replay,
    rerun.rerun,
    grid.grid,
    tasks.tasks,
    cost.cost,
    report.report,
    report.export,
    delete.delete,
    agent.agent,
):
    main.add_command(command)
