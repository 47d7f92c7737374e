"""The options of every command that uses the sandbox."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from pathlib import Path

import click

from reheard.cli import options


def _absolute(ctx: click.Context, param: click.Parameter, paths: tuple[Path, ...]) -> list[Path]:
    return [Path(os.path.normpath(path.absolute())) for path in paths]


def _size(ctx: click.Context, param: click.Parameter, value: str | None) -> int | None:
    if value is None:
        return None
    from reheard.common.text import bytes_in

    try:
        return bytes_in(value)
    except ValueError as error:
        raise click.BadParameter(str(error)) from error


_OPTIONS = options.together(
    click.option(
        "--sandbox",
        type=click.Choice(["auto", "bwrap", "podman", "docker", "none"]),
        default="auto",
        metavar="KIND",
        help="auto, bwrap, podman, docker, or none inside a throwaway container.",
    ),
    click.option("--image", metavar="IMAGE", help="Run in this image, with Podman or Docker."),
    click.option(
        "--mount",
        "mounts",
        multiple=True,
        type=click.Path(exists=True, path_type=Path),
        callback=_absolute,
        metavar="PATH",
        help="Mount this in the sandbox too, read-only.",
    ),
    click.option(
        "--max-memory",
        envvar="REHEARD_MAX_MEMORY",
        callback=_size,
        metavar="SIZE",
        help="For a sandbox.  [default: 8GB, or half the machine's]",
    ),
    click.option(
        "--max-processes",
        envvar="REHEARD_MAX_PROCESSES",
        type=click.IntRange(8),
        metavar="N",
        help="Threads count too.  [default: 2048]",
    ),
    click.option(
        "--max-disk",
        envvar="REHEARD_MAX_DISK",
        callback=_size,
        metavar="SIZE",
        help="For a copy of the workspace.  [default: 10GB]",
    ),
)


def with_sandbox(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the sandbox's options, and passes them to it as one argument, `sandbox`."""

    @with_lazy_sandbox
    @wraps(command)
    def with_options(*, load_sandbox: Callable[[], object], **own_options: object) -> None:
        command(sandbox=load_sandbox(), **own_options)

    return with_options


def with_lazy_sandbox(command: Callable[..., None]) -> Callable[..., None]:
    """Passes a function, `load_sandbox`, instead: the sandbox's modules load only on Unix."""

    @_OPTIONS
    @wraps(command)
    def with_options(
        *,
        sandbox: str,
        image: str | None,
        mounts: list[Path],
        max_memory: int | None,
        max_processes: int | None,
        max_disk: int | None,
        **own_options: object,
    ) -> None:
        def load_sandbox() -> object:
            from reheard.sandbox.isolation.limits import Limits
            from reheard.sandbox.options import SandboxOptions

            usual = Limits()
            limits = replace(
                usual,
                memory=max_memory or usual.memory,
                processes=max_processes or usual.processes,
                disk=max_disk or usual.disk,
            )
            return SandboxOptions(kind=sandbox, image=image, mounts=mounts, limits=limits)

        command(load_sandbox=load_sandbox, **own_options)

    return with_options
