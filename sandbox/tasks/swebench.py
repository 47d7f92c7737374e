"""Tasks from a file of SWE-bench instances."""

import re
import shlex
from pathlib import Path

from reheard.common.errors import InputError
from reheard.common.jsonutil import Object, as_text, dumps, loads_or_none
from reheard.common.limits import MAX_LOG_BYTES, read_text
from reheard.traces.importers.base import LogFile

_NEEDED = ("instance_id", "repo", "base_commit", "problem_statement", "test_patch")
_PYTHON = "/opt/miniconda3/envs/testbed/bin/python"


def write_tasks(instances: Path, out: Path) -> int:
    """The reference patch is left behind: no task may hold its own answer."""
    file = LogFile(instances.name, read_text(instances, MAX_LOG_BYTES))
    records = file.lines
    if file.damaged_lines:
        raise InputError(f"{instances}: line {file.damaged_lines[0]} is not valid JSON")
    if not records:
        raise InputError(f"{instances} holds no instance; give JSON or JSONL")
    for number, record in enumerate(records, 1):
        if lacking := [key for key in _NEEDED if not as_text(record.get(key))]:
            raise InputError(f"{instances}: instance {number} has no {lacking[0]}")
        if not re.fullmatch(r"\w[\w.-]*", record["instance_id"]):
            raise InputError(f"{instances}: instance {number} has an id that cannot name a folder")
        if (out / record["instance_id"]).exists():
            raise InputError(f"{out / record['instance_id']} exists; name a new folder with --out")
    for record in records:
        folder = out / record["instance_id"]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "tests.patch").write_text(record["test_patch"], encoding="utf-8", newline="")
        # A JSON string or list of strings is valid TOML too, but for a raw DEL.
        lines = (f"{key} = {dumps(value)}\n" for key, value in _fields(record).items())
        (folder / "task.toml").write_text(
            "".join(lines).replace("\x7f", r"\u007f"), encoding="utf-8"
        )
    return len(records)


def _fields(record: Object) -> Object:
    def tests(key: str) -> list[str]:
        given = record.get(key)
        return list(map(str, (loads_or_none(given) if isinstance(given, str) else given) or []))

    files = re.findall(r"(?m)^\+\+\+ b/(\S+\.py)$", record["test_patch"])
    image = record["instance_id"].replace("__", "_1776_").lower()
    return {
        "prompt": record["problem_statement"],
        "workspace": f"https://github.com/{record['repo']}.git",
        "commit": record["base_commit"],
        "hidden": "tests.patch",
        "image": f"swebench/sweb.eval.x86_64.{image}",
        "place": "/testbed",
        "grade": f"{_PYTHON} -m pytest {shlex.join(files)}",
        "fail_to_pass": tests("FAIL_TO_PASS"),
        "pass_to_pass": tests("PASS_TO_PASS"),
    }
