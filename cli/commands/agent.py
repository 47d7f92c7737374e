"""`agent`."""

import os

import click

from reheard.cli import options


@click.command()
@click.option("--model", default="gpt-5-mini", show_default=True)
@click.option("--parser", default="builtin", show_default=True, metavar="SPEC")
@click.option(
    "--guard", default="builtin", show_default=True, metavar="SPEC", help="`none` never nudges."
)
@click.option("--max-rounds", type=click.IntRange(1), default=30, metavar="N", help="[default: 30]")
@options.python
@click.argument("prompt")
def agent(
    prompt: str, model: str, parser: str, guard: str, max_rounds: int, python: str | None
) -> None:
    """Run a small code-as-action agent in this folder.

    It runs whatever the model writes, as you, without asking. It calls OPENAI_BASE_URL with
    OPENAI_API_KEY, and exits with 75 if it runs out of rounds.

    \b
      reheard record -- reheard agent --model gpt-5-nano "Make the tests pass."
    """
    from reheard.common.text import printable
    from reheard.lab.agent import Agent, Model
    from reheard.replay.parsers.specs import Loader
    from reheard.traces.schema.messages import Message
    from reheard.traces.schema.summary import STEP_LIMIT_EXIT_CODE

    def show(message: Message) -> None:
        click.echo(f"{printable(message.text)}\n", err=message.role != "assistant")

    base_url = os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
    client = Model(model, base_url, os.environ.get("OPENAI_API_KEY"))
    with Loader(python).open(parser) as reads, Loader(python, role="guard").open(guard) as guards:
        if not Agent(client, reads, guards, show, max_rounds=max_rounds).work(prompt):
            raise click.exceptions.Exit(STEP_LIMIT_EXIT_CODE)
