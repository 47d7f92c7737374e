"""`reheard search`."""

import click

from reheard.cli import options


@click.command()
@click.argument("text")
@options.run_names(required=False)
@options.output_format
def search(text: str, names: tuple[str, ...], format: str) -> None:
    """List the rounds that hold a text, in any letter case.

    With no RUN, it looks in all that are in the store.

    \b
      reheard search SyntaxError
      reheard search "no such file" runs/ --format json
    """
    from reheard.cli.views.search import print_hits
    from reheard.traces.store.find import find_runs

    print_hits(find_runs(*names), text, format)
