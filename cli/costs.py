"""`runs`, `analyze` and `cost`."""

import click

from reheard.cli import options


@click.command()
@options.run_names(required=False)
@options.output_format
def runs(names: tuple[str, ...], format: str) -> None:
    """List runs, the oldest first.

    RUN is a run's folder, a folder of runs, a run id or its start, or `last`. With none, every run
    in the store.

    \b
      reheard runs
      reheard runs experiments/ --format csv
    """
    from reheard.analysis.costs import Bill
    from reheard.cli import cost_views, notices
    from reheard.traces.store import find_runs

    found = find_runs(*names)
    cost_views.print_runs(Bill(found), format)
    if not found:
        notices.say("no run is recorded yet; try: reheard record -- YOUR-TOOL")


@click.command()
@click.argument("name", metavar="RUN")
@options.output_format
def analyze(name: str, format: str) -> None:
    """Show one run round by round: tokens, actions and errors.

    \b
      reheard analyze last
    """
    from reheard.analysis.costs import Bill
    from reheard.cli import cost_views
    from reheard.traces.store import open_run

    bill = Bill([open_run(name)])
    cost_views.print_analysis(bill, format)
    cost_views.say_caveats(bill)


@click.command()
@options.run_names(required=False)
@click.option(
    "--by",
    multiple=True,
    callback=options.listed,
    metavar="KEY,...",
    help="Any of tool, model, task, run, result, provider, thread, day, or a label's name.  "
    "[default: tool,model]",
)
@options.output_format
def cost(names: tuple[str, ...], by: list[str], format: str) -> None:
    """Add up tokens and dollars, at the prices of each call's day.

    With no RUN, of every run in the store.

    \b
      reheard cost last
      reheard cost runs/ --by model,task --format json
    """
    from reheard.analysis.costs import Bill
    from reheard.cli import cost_views
    from reheard.traces.store import find_runs

    bill = Bill(find_runs(*names))
    cost_views.print_costs(bill, by or ["tool", "model"], format)
    cost_views.say_caveats(bill)
