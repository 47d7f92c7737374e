"""`record` and `serve`."""

from pathlib import Path
from typing import Any

import click

from reheard.cli import notices, options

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


@click.command(context_settings={"allow_interspersed_args": False})
@proxy_options
@click.option(
    "--timeout",
    callback=options.duration,
    metavar="TIME",
    help="End the tool and all it started after this long, such as 14m.",
)
@click.option(
    "--env",
    "variables",
    multiple=True,
    callback=options.pairs,
    metavar="NAME=VALUE",
    help="Set a variable for the tool.",
)
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
def record(
    command: tuple[str, ...], timeout: float | None, variables: dict[str, str], **settings: Any
) -> None:
    """Run a tool, and record its model calls.

    The tool keeps its terminal, signals and exit code, and needs no configuration. With --upstream,
    {base_url} in its command stands for the proxy's address.

    \b
      reheard record -- claude -p "fix the tests"
      reheard record --upstream http://localhost:8000/v1 -- python agent.py
    """
    from reheard.cli.record_view import say_outcome
    from reheard.lab import record as lab
    from reheard.lab.recording import Settings

    with notices.held():
        recorded = lab.record(command, Settings(**settings), variables=variables, timeout=timeout)
    say_outcome(recorded)
    raise click.exceptions.Exit(recorded.exit_code)


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8484,
    metavar="N",
    help="0 takes any free one.  [default: 8484]",
)
@proxy_options
def serve(**settings: Any) -> None:
    """Record whatever is sent to a standing proxy, until Ctrl-C.

    It listens on loopback, and prints the variables that point a tool at it.

    \b
      reheard serve --upstream https://api.openai.com
    """
    from reheard.cli.record_view import say_call, say_outcome, say_ready
    from reheard.lab import record as lab
    from reheard.lab.recording import Settings

    say_outcome(lab.serve(Settings(**settings), say_ready, say_call))
