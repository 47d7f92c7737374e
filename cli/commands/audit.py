"""`audit`."""

import click

from reheard.cli import options


@click.command()
@options.run_names(required=True)
@options.output_format
def audit(names: tuple[str, ...], format: str) -> None:
    """Find dropped actions and stalls, with no parser given.

    The table ranks causes by what was spent on them. JSON and CSV list each round.

    \b
      reheard audit last
      reheard audit runs/ --format json
    """
    from reheard.cli.views.audit import print_audit
    from reheard.traces.store.find import find_runs

    print_audit(find_runs(*names), format)
