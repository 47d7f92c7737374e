"""SWE-bench's own tables, test commands and log parsers, from the `swebench` package."""

import logging
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from reheard.common.errors import SandboxError
from reheard.common.jsonutil import encode, loads
from reheard.common.text import one_line
from reheard.sandbox.tasks.cache import built_once, cache_path, run_installer, uv

log = logging.getLogger(__name__)

RELEASE = "swebench==4.1.0"  # the last with the tables
_PACKAGES = (RELEASE, "unidiff==0.7.5")


class PythonSpec(Struct, frozen=True, kw_only=True):
    """How SWE-bench installs and tests one version of a Python project."""

    python: str
    packages: str = ""
    """Conda packages, or the word `requirements.txt` or `environment.yml`."""
    requirements_files: tuple[str, ...] = ()
    environment_files: tuple[str, ...] = ()
    pip_packages: tuple[str, ...] = ()
    pre_install: tuple[str, ...] = ()
    install: str = ""
    eval_commands: tuple[str, ...] = ()
    test_command: str


class Spec(Struct, frozen=True, kw_only=True):
    eval_lines: tuple[str, ...]
    """The script that the harness runs in the instance's image."""
    log_parser: str
    python: PythonSpec | None = None


def specs_of(instances: Sequence[object]) -> list[Spec | None]:
    """Looks up each instance. None: the package has no table for its repository and version."""
    return msgspec.convert(_ask("specs", instances), list[Spec | None])


def parser_names() -> list[str]:
    return list(_ask("parser_names"))


def parse_log(parser: str, text: str) -> dict[str, str]:
    """Returns the status of each test in a log: PASSED, FAILED, SKIPPED, ERROR or XFAIL."""
    return dict(_ask("parse", parser, text))


def _ask(question: str, *arguments: object) -> Any:
    folder = built_once(cache_path("swebench", "package", (_PACKAGES, sys.version)), _install)
    worker = Path(__file__).with_name("harness_worker.py")
    done = subprocess.run(
        [sys.executable, "-I", "-S", worker, folder, question],
        input=encode(arguments),
        capture_output=True,
        check=False,
    )
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise SandboxError(f"{RELEASE} failed on this task: {one_line(said, 200)}")
    return loads(done.stdout)


def _install(folder: Path) -> None:
    log.info("installing %s, once, in %s", RELEASE, folder)
    options = "--no-deps", "--compile-bytecode", "--python", sys.executable, "--target", folder
    run_installer([uv(), "pip", "install", *options, *_PACKAGES], folder.parent)
