"""`demo`."""

import shlex
from pathlib import Path

import click

from reheard.cli.views import notices


@click.command()
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Keep the demo's runs here.",
)
@click.pass_context
def demo(ctx: click.Context, out: Path | None) -> None:
    """See it work, with no key and no network.

    Only the model is scripted. The agent, the proxy, the sandbox and the replay are the real ones.

    \b
      reheard demo
    """
    from contextlib import chdir

    from reheard.cli.views.tables import styled
    from reheard.common.text import counted
    from reheard.lab.demo import stories
    from reheard.lab.demo.runs import Demo
    from reheard.traces.store.run import Run

    show = Demo(out and out.absolute())
    execute = ["--brief", "--execute"]
    if show.sandbox == "none":
        execute += ["--sandbox", "none"]

    def echo(title: str, story: str) -> None:
        notices.echo(f"\n{styled(title, bold=True)}\n\n{click.wrap_text(story)}")

    def recorded(run: Run) -> None:
        summary = run.summary
        calls = counted(summary.calls, "call")
        if repaired := sum(bool(call.repairs) for call in run.calls()):
            calls += f", {repaired} repaired"
        notices.echo(f"> recorded {run.folder.name}: {calls}, {summary.grade}.")

    def reheard(name: str, *words: str) -> None:
        notices.echo(styled(f"\n$ reheard {shlex.join([name, *words])}", fg="cyan"))
        command = ctx.find_root().command.commands[name]  # type: ignore[attr-defined]
        with chdir(show.folder):
            command.main(list(words), standalone_mode=False)

    notices.echo("The models here are scripted, and their token counts are made up.")
    notices.echo(f"The task: {stories.PROMPT}")
    echo(
        "1. The glued fence",
        "A cheap model writes each closing fence straight onto the next opener. The agent's parser "
        "takes both blocks as one, and Python raises SyntaxError. What would a better parser do?",
    )
    recorded(
        show.record("glued-fence", "gpt-5-nano", stories.GLUED_FENCE, "--parser", "commonmark")
    )
    reheard("replay", "glued-fence", *execute)
    echo(
        "2. The stall and the dialect",
        "A model announces its first step and stops, and the agent takes that for an answer. "
        "Nudged in a second run, it writes its calls in tags that parse as nothing.",
    )
    recorded(show.record("stall", "hy3-free", stories.STALL, "--guard", "none"))
    recorded(show.record("dialect", "hy3-free", stories.DIALECT, "--parser", "commonmark"))
    reheard("audit", "stall", "dialect")
    reheard("replay", "stall", "dialect", *execute)
    echo("The bill", "Each call so far, at its model's list price.")
    reheard("cost", ".", "--by", "story,model")
    echo("3. The fair fight", "Three builds of the agent, one model, one task, hidden tests.")
    with show.suite() as suite:
        reheard("grid", suite, "--out", "fair-fight")
    echo(
        "4. The repair",
        "The model that writes tags, and the parser that cannot read them, once more. With "
        "--repair the proxy rewrites each reply on its way, and calls no model to do it.",
    )
    unchanged = "--parser", "commonmark"
    recorded(show.record("repaired", "hy3-free", stories.DIALECT, *unchanged, repair=True))
    notices.echo(f"\nThe runs are in {show.folder}")
    notices.echo("Record your own: reheard record -- YOUR-TOOL")
