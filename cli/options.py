"""Arguments that several commands share."""

import re
from collections.abc import Callable
from typing import Any

import click

type Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

output_format = click.option(
    "--format",
    "format",
    type=click.Choice(["table", "json", "csv", "markdown"], case_sensitive=False),
    default="table",
    metavar="FORMAT",
    help="table (the default), json, csv or markdown.",
)
python = click.option(
    "--python",
    metavar="PATH",
    help="The interpreter for your parser.  [default: the active environment's]",
)


def together(*decorators: Decorator) -> Decorator:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def run_names(*, required: bool) -> Decorator:
    metavar = "RUN..." if required else "[RUN]..."
    return click.argument("names", nargs=-1, required=required, metavar=metavar)


def pairs(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    if not all(value.find("=") > 0 for value in values):
        raise click.BadParameter(f"write it as {param.metavar}")
    return dict(value.split("=", 1) for value in values)


def listed(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> list[str]:
    """An option given as `a,b`, or more than once."""
    return [word for value in values for word in re.split(r"[,\s]+", value) if word]


def duration(ctx: click.Context, param: click.Parameter, value: str | None) -> float | None:
    if value is None:
        return None
    from reheard.traces.text import seconds_in

    try:
        return seconds_in(value)
    except ValueError as error:
        raise click.BadParameter(str(error)) from error
