"""The options that `record`, `rerun` and `serve` share."""

import json
import re
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING

import click

from reheard.cli import options

if TYPE_CHECKING:
    from reheard.lab.record.budget import Budget

_proxy_options = options.together(
    click.option(
        "--out",
        type=click.Path(path_type=Path),
        metavar="DIR",
        help="The run's folder.  [default: a new one in the store]",
    ),
    click.option(
        "--upstream",
        metavar="URL",
        help="Send every model call here: an origin, or a base URL as the provider's SDK takes it.",
    ),
    click.option("--host", "hosts", multiple=True, metavar="HOST", help="Record this host too."),
    click.option("--tool", metavar="NAME", help="The tool's name in tables."),
    click.option(
        "--label",
        "labels",
        multiple=True,
        callback=options.pairs,
        metavar="KEY=VALUE",
        help="A label for `cost --by KEY`.",
    ),
)


def _headers(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    found = [re.fullmatch(r"([\w-]+)\s*[:=]\s*([ -~]*)", value) for value in values]
    if not all(found):
        raise click.BadParameter("write it as 'Name: value'")
    return {header[1]: header[2] for header in found if header}


def _fields(
    ctx: click.Context, param: click.Parameter, values: tuple[str, ...]
) -> dict[str, object]:
    try:
        return {name: json.loads(text) for name, text in options.pairs(ctx, param, values).items()}
    except ValueError as error:
        raise click.BadParameter(
            """the value must be JSON, as in store=false or user='"me"'"""
        ) from error


_bridge_options = options.together(
    click.option(
        "--wire",
        type=click.Choice(["chat", "responses", "anthropic"]),
        help="Translate every call into the upstream's wire.",
    ),
    click.option("--repair", is_flag=True, help="Make real calls of those written as text."),
    click.option(
        "--nudge", is_flag=True, help="Repair, and ask once more after an empty reply or a stall."
    ),
    click.option("--model", metavar="NAME", help="Pin every call to this model."),
    click.option("--effort", metavar="LEVEL", help="Pin its reasoning effort."),
    click.option("--key-env", metavar="VAR", help="Keep this variable's key in the proxy."),
    click.option(
        "--key-command", metavar="COMMAND", help="Or get it from this, and again on a 401."
    ),
    click.option(
        "--header",
        "headers",
        multiple=True,
        callback=_headers,
        metavar="'NAME: VALUE'",
        help="Add it upstream.",
    ),
    click.option(
        "--set",
        "fields",
        multiple=True,
        callback=_fields,
        metavar="FIELD=JSON",
        help="Set a field; null removes it.",
    ),
    click.option("--serial", is_flag=True, help="One call at a time, across processes."),
    click.option("--flat-rate", is_flag=True, help="Dollars are list-price equivalents."),
    options.budget,
    click.option(
        "--max-repeats",
        type=click.IntRange(min=2),
        metavar="N",
        help="Stop once a step, or a cycle of steps, has been repeated N times with one result.",
    ),
)


def _parsed_budget(text: str) -> "Budget":
    from reheard.lab.record.budget import Budget

    return Budget.parse(text)


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the proxy's options, and passes them to it as one argument, `settings`."""

    @_proxy_options
    @_bridge_options
    @wraps(command)
    def with_options(
        *,
        out: Path | None,
        upstream: str | None,
        hosts: tuple[str, ...],
        tool: str | None,
        labels: dict[str, str],
        wire: str | None,
        repair: bool,
        nudge: bool,
        model: str | None,
        effort: str | None,
        key_env: str | None,
        key_command: str | None,
        headers: dict[str, str],
        fields: dict[str, object],
        serial: bool,
        flat_rate: bool,
        budget: str | None,
        max_repeats: int | None,
        **own_options: object,
    ) -> None:
        from reheard.lab.record.session import BridgeSettings, Settings

        bridge = BridgeSettings(
            wire=wire,
            model=model,
            effort=effort,
            key_env=key_env,
            key_command=key_command,
            headers=headers,
            fields=fields,
            serial=serial,
            flat_rate=flat_rate,
        )
        settings = Settings(
            out=out,
            upstream=upstream,
            hosts=hosts,
            tool=tool,
            labels=labels,
            bridge=bridge,
            budget=_parsed_budget(budget) if budget else None,
            max_repeats=max_repeats,
            repair=repair,
            nudge=nudge,
        )
        command(settings=settings, **own_options)

    return with_options


tool_options = options.together(
    click.option(
        "--timeout",
        callback=options.duration,
        metavar="TIME",
        help="End the tool and all it started after this long, such as 14m.",
    ),
    click.option(
        "--env",
        "variables",
        multiple=True,
        callback=options.pairs,
        metavar="NAME=VALUE",
        help="Set a variable for the tool.",
    ),
)
