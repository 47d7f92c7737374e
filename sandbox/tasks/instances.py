"""Reads a file of SWE-bench instances."""

import re
from pathlib import Path

import msgspec
from msgspec import Struct

from reheard.common.errors import InputError
from reheard.common.jsonutil import Object, loads_or_none
from reheard.common.limits import MAX_LOG_BYTES, read_text
from reheard.traces.importers.base import LogFile


class Instance(Struct, frozen=True, kw_only=True):
    instance_id: str
    repo: str
    base_commit: str
    problem_statement: str
    test_patch: str
    fail_to_pass: tuple[str, ...]
    pass_to_pass: tuple[str, ...] = ()
    version: str = ""
    patch: str = ""
    environment_setup_commit: str = ""
    # Data sets for swebench 5 bring these along.
    image: str = ""
    eval_script: str = ""
    log_parser: str = ""
    eval_type: str = "pass_and_fail"


def read_instances(path: Path) -> list[Instance]:
    """Reads JSON or JSONL. Raises InputError, with the place, for an instance that is unusable."""
    file = LogFile(path.name, read_text(path, MAX_LOG_BYTES))
    if file.damaged_lines:
        raise InputError(f"{path}: line {file.damaged_lines[0]} is not valid JSON")
    if not file.lines:
        raise InputError(f"{path} holds no instance; give JSON or JSONL")
    instances: dict[str, Instance] = {}
    for number, record in enumerate(file.lines, 1):
        try:
            instance = _instance(record)
        except ValueError as error:
            raise InputError(f"{path}: instance {number}: {error}") from error
        if instances.setdefault(instance.instance_id, instance) != instance:
            raise InputError(f"{path} has two different instances named {instance.instance_id}")
    return list(instances.values())


def _instance(record: Object) -> Instance:
    fields = {key.lower(): value for key, value in record.items() if value not in (None, "")}
    for key in "fail_to_pass", "pass_to_pass":
        if isinstance(fields.get(key), str):  # the data sets hold JSON as text
            fields[key] = loads_or_none(fields[key])
    if isinstance(fields.get("version"), int | float):
        fields["version"] = str(fields["version"])
    instance = msgspec.convert(fields, Instance)
    if not re.fullmatch(r"\w[\w.-]*", instance.instance_id):
        raise ValueError("its id cannot name a folder")
    if not instance.fail_to_pass and not instance.pass_to_pass:
        raise ValueError("it names no test")
    return instance
