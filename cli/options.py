"""Arguments that several commands share."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.shell_completion import CompletionItem

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from reheard.analysis.prices.own import OwnPrice
    from reheard.common.parallel import Workers
    from reheard.sandbox.tasks.task import Task

type Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

output_format = click.option(
    "--format",
    "format",
    type=click.Choice(["table", "json", "csv", "markdown"], case_sensitive=False),
    default="table",
    metavar="FORMAT",
    help="table (the default), json, csv or markdown.",
)
budget = click.option(
    "--budget", metavar="LIMIT", help="Stop at, say, 5usd, '2M tokens' or '100 calls'."
)
cluster = click.option(
    "--cluster", metavar="ADDRESS", help="Do the jobs on the workers of this Dask scheduler."
)
python = click.option(
    "--python",
    metavar="PATH",
    help="The interpreter for your parser.  [default: the active environment's]",
)


def workers(cluster: str | None, jobs: int | None, usual: int) -> "AbstractContextManager[Workers]":
    """Opens the workers of a cluster, or `jobs` processes here, or else the `usual` number."""
    if cluster:
        from reheard.lab.cluster import cluster as on_cluster

        return on_cluster(cluster, jobs)
    from reheard.common.parallel import processes

    return processes(jobs or usual)


def together(*decorators: Decorator) -> Decorator:
    """Joins several options into one decorator, in the order of the help."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def _task(ctx: click.Context, param: click.Parameter, path: Path | None) -> "Task | None":
    if path is None:
        return None
    from reheard.sandbox.tasks.task import load_task

    return load_task(path)


def _tasks(ctx: click.Context, param: click.Parameter, path: Path | None) -> "dict[str, Task]":
    if path is None:
        return {}
    from reheard.sandbox.tasks.task import load_tasks

    return load_tasks(path)


def _prices(ctx: click.Context, param: click.Parameter, path: Path | None) -> "list[OwnPrice]":
    if path is None:
        return []
    from reheard.analysis.prices.own import load_prices

    return load_prices(path)


prices = click.option(
    "--prices",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    envvar="REHEARD_PRICES",
    callback=_prices,
    metavar="FILE",
    help="Prices of your own, as TOML or CSV.",
)


def _zone(ctx: click.Context, param: click.Parameter, value: str) -> str:
    """Returns a time zone's proper name, given it in any letter case."""
    if value.upper() == "UTC":
        return "UTC"
    from difflib import get_close_matches
    from zoneinfo import ZoneInfo, available_timezones

    if value.count("/") and value.split("/")[-1][:1].isupper():
        with suppress(KeyError, ValueError, OSError):  # listing all zones is slow
            return ZoneInfo(value).key
    names = {name.lower(): name for name in available_timezones() - {"localtime", "Factory"}}
    if name := names.get(value.lower().replace(" ", "_")):
        return name
    nearest = get_close_matches(value.lower(), names, 1)
    example = names[nearest[0]] if nearest else "Europe/Berlin"
    raise click.BadParameter(f"{value} is no time zone; write it as {example}")


timezone = click.option(
    "--timezone",
    default="UTC",
    is_eager=True,
    callback=_zone,
    metavar="ZONE",
    help="Where days begin, such as Europe/Berlin.  [default: UTC]",
)


def moment(ctx: click.Context, param: click.Parameter, value: str | None) -> datetime | None:
    """Reads a time, in the zone of --timezone. A day given to --until counts whole."""
    if value is None:
        return None
    if ago := re.fullmatch(r"(\d{1,5})([dh])", value.lower()):
        return datetime.now(UTC) - timedelta(hours=int(ago[1]) * (24 if ago[2] == "d" else 1))
    try:
        given = datetime.fromisoformat(value.replace("/", "-"))
    except ValueError as error:
        raise click.BadParameter("write it as 2026-03-31, 2026-03-31T14:00 or 7d") from error
    if param.name == "until" and len(value) <= len("2026-03-31"):
        given += timedelta(days=1)
    if given.tzinfo is None:
        from zoneinfo import ZoneInfo

        name = ctx.params.get("timezone", "UTC")
        given = given.replace(tzinfo=UTC if name == "UTC" else ZoneInfo(name))
    return given.astimezone(UTC)


task = click.option(
    "--task",
    type=click.Path(path_type=Path),
    callback=_task,
    metavar="DIR",
    help="A folder with a task.toml: a workspace and its grader.",
)
tasks = click.option(
    "--task",
    "tasks",
    type=click.Path(path_type=Path),
    callback=_tasks,
    metavar="DIR",
    help="A task, or a folder of them. A run takes the one that has its task's name.",
)
grade = click.option("--grade", metavar="COMMAND", help="Exit code 0 is a PASS.")


def run_names(*, required: bool) -> Decorator:
    """Returns the argument `names`, for any number of runs."""
    metavar = "RUN..." if required else "[RUN]..."
    return click.argument(
        "names", nargs=-1, required=required, metavar=metavar, shell_complete=_runs_starting
    )


def _runs_starting(ctx: click.Context, param: click.Parameter, typed: str) -> list[CompletionItem]:
    """Completes a run's id, or else a folder: a shell cannot offer both at once."""
    from reheard.traces.store.find import find_runs

    names = ["last", *(run.folder.name for run in find_runs())]
    found = [CompletionItem(name) for name in names if typed and name.startswith(typed)]
    return found if found and not any(Path().glob(f"{typed}*")) else [CompletionItem(typed, "dir")]


run_name = click.argument("name", metavar="RUN", shell_complete=_runs_starting)
other_run_name = click.argument("other", metavar="OTHER_RUN", shell_complete=_runs_starting)


def pairs(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    """Reads an option given as `KEY=VALUE`, any number of times."""
    if not all(value.find("=") > 0 for value in values):
        raise click.BadParameter(f"write it as {param.metavar}")
    return dict(value.split("=", 1) for value in values)


def listed(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> list[str]:
    """Reads an option given as `a,b`, or more than once."""
    return [word for value in values for word in re.split(r"[,\s]+", value) if word]


def duration(ctx: click.Context, param: click.Parameter, value: str | None) -> float | None:
    """Reads a length of time such as `14m`, in seconds."""
    if value is None:
        return None
    from reheard.common.text import seconds_in

    try:
        return seconds_in(value)
    except ValueError as error:
        raise click.BadParameter(str(error)) from error
