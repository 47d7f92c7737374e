"""The `reheard` command. Each subcommand imports what it needs only when it runs."""

import atexit
import errno
import gc
import logging
import sys
from io import TextIOWrapper
from pathlib import Path
from typing import Any

import click

from reheard.cli.commands import (
    addon,
    agent,
    analyze,
    audit,
    check,
    cost,
    delete,
    demo,
    diff,
    export,
    grid,
    import_,
    record,
    replay,
    report,
    rerun,
    runs,
    search,
    serve,
    show,
    tasks,
    view,
)
from reheard.cli.views import notices

log = logging.getLogger(__name__)

_LITTLE_SPACE = 2**20


def _explained(error: Exception) -> str:
    if not (isinstance(error, OSError) and error.strerror):
        return str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{error.strerror}: {_full_disk(error)}"
    return f"{error.filename or 'a file'}: {error.strerror}; check the path and its permissions"


def _full_disk(error: OSError) -> str:
    """Says which disk is full. A failed write names no file, so the store's disk is looked at."""
    import shutil

    from reheard.traces.store.find import home

    store = home()
    if error.filename and not Path(error.filename).absolute().is_relative_to(store):
        return f"free some space for {error.filename}"
    if error.filename or (store.is_dir() and shutil.disk_usage(store).free < _LITTLE_SPACE):
        return (
            f"the store in {store} is full; free some space, as with `reheard delete RUN`, "
            "or set REHEARD_HOME to a folder on another disk"
        )
    return "free some space where the output goes, or in the temporary folder"


def _set_debug(ctx: click.Context, param: click.Parameter, is_on: bool) -> None:
    if is_on:
        notices.show_tracebacks()


_debug = click.option(
    "--debug",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    envvar=notices.DEBUG_VARIABLE,
    callback=_set_debug,
    help=f"Show a traceback with each fault, as {notices.DEBUG_VARIABLE}=1 does.",
)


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
            log.debug("the command failed", exc_info=True)
            notices.notice(one_line(_explained(error)))
            ctx.exit(2)


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="reheard")
@_debug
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
    addon.addon,
    import_.import_,
    runs.runs,
    view.view,
    show.show,
    diff.diff,
    search.search,
    analyze.analyze,
    audit.audit,
    replay.replay,
    rerun.rerun,
    grid.grid,
    tasks.tasks,
    check.check,
    cost.cost,
    report.report,
    export.export,
    delete.delete,
    agent.agent,
):
    main.add_command(_debug(command))
