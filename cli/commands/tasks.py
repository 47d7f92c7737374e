"""`tasks`."""

from pathlib import Path

import click

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_FOLDER = click.Path(file_okay=False, path_type=Path)


def _repos(ctx: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, Path]:
    repos = {}
    for text in given:
        name, _, path = text.partition("=")
        if "/" not in name or not path:
            raise click.BadParameter(f"write {text} as OWNER/NAME=PATH")
        repos[name] = Path(path).expanduser()
        if not repos[name].is_dir():
            raise click.BadParameter(f"{path} is no folder")
    return repos


@click.command()
@click.argument("instances", type=_FILE, metavar="INSTANCES.jsonl")
@click.option("--out", type=_FOLDER, default="tasks", show_default=True, metavar="DIR")
@click.option(
    "--no-image",
    is_flag=True,
    help="Build each environment here, with micromamba or uv, in place of SWE-bench's images.",
)
@click.option(
    "--repo",
    "repos",
    multiple=True,
    callback=_repos,
    metavar="OWNER/NAME=PATH",
    help="With --no-image: a git clone to use in place of GitHub.",
)
def tasks(instances: Path, out: Path, no_image: bool, repos: dict[str, Path]) -> None:
    """Turn SWE-bench instances into tasks.

    \b
      reheard tasks swe-bench-lite.jsonl --out tasks/
    """
    from reheard.cli.views import notices
    from reheard.common.text import counted
    from reheard.sandbox.tasks.swebench import write_tasks

    if repos and not no_image:
        notices.notice("--repo is not used without --no-image: an image has its own copy")
    number = write_tasks(instances, out, image=not no_image, repos=repos)
    click.echo(f"Wrote {counted(number, 'task')} into {out}.")
