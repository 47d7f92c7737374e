"""`serve`."""

from dataclasses import replace
from typing import TYPE_CHECKING

import click

from reheard.cli.recording_options import with_settings

if TYPE_CHECKING:
    from reheard.lab.record.session import Settings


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
@with_settings
def serve(settings: "Settings", port: int, listen: str, token_env: str | None) -> None:
    """Record whatever is sent to a standing proxy, until Ctrl-C.

    It listens on loopback, and prints the variables that point a tool at it. Calls under
    /run/NAME/ are kept as a run of their own.

    \b
      reheard serve --upstream https://api.openai.com
      reheard serve --upstream http://localhost:8000/v1 --wire chat --model qwen
    """
    from reheard.cli.views.record import print_address, print_call, print_served
    from reheard.lab.record import serve as lab

    bridge = replace(settings.bridge, token_env=token_env)
    settings = replace(settings, port=port, listen=listen, bridge=bridge)
    print_served(lab.serve(settings, print_address, print_call))
