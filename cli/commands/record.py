"""`record` and `serve`."""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from reheard.cli import options
from reheard.cli.views import notices

if TYPE_CHECKING:
    from reheard.lab.record.session import Settings

proxy_options = options.together(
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


def _fields(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, Any]:
    try:
        return {name: json.loads(text) for name, text in options.pairs(ctx, param, values).items()}
    except ValueError as error:
        raise click.BadParameter(
            """the value must be JSON, as in store=false or user='"me"'"""
        ) from error


bridge_options = options.together(
    click.option(
        "--wire",
        type=click.Choice(["chat", "responses"]),
        help="Translate every call into the upstream's wire.",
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
    click.option("--grid-folder", type=click.Path(path_type=Path), hidden=True),
)


def _settings(given: dict[str, Any]) -> "Settings":
    from reheard.lab.record.budget import Budget
    from reheard.lab.record.session import BridgeSettings, Settings

    budget = given["budget"] and Budget.parse(given["budget"], given["grid_folder"])
    bridge = options.build(BridgeSettings, given)
    # A grid's cells are found through its folder.
    listed = given["grid_folder"] is None
    return options.build(Settings, given | {"bridge": bridge, "budget": budget, "listed": listed})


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
        recorded = lab.record(options.build(lab.Job, given), _settings(given))
    say_outcome(recorded)
    raise click.exceptions.Exit(recorded.exit_code)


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
@options.staging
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
        reran = lab.rerun(run, job, _settings(given))
    say_rerun(run, reran)
    raise click.exceptions.Exit(1 if job.strict and reran.divergences else reran.recorded.exit_code)


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8484,
    metavar="N",
    help="0 takes any free one.  [default: 8484]",
)
@click.option(
    "--listen", default="127.0.0.1", metavar="ADDRESS", help="Beyond loopback it needs a token."
)
@click.option(
    "--token-env", metavar="VAR", help="Tools must give this variable's value as their key."
)
@proxy_options
@bridge_options
def serve(**given: Any) -> None:
    """Record whatever is sent to a standing proxy, until Ctrl-C.

    It listens on loopback, and prints the variables that point a tool at it. Calls under
    /run/NAME/ are kept as a run of their own.

    \b
      reheard serve --upstream https://api.openai.com
      reheard serve --upstream http://localhost:8000/v1 --wire chat --model qwen
    """
    from reheard.cli.views.record import say_call, say_outcome, say_ready
    from reheard.lab.record import run as lab

    say_outcome(lab.serve(_settings(given), say_ready, say_call))
