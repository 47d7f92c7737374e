"""The options of `record`, as a suite gives them."""

import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Struct

from reheard.common.text import bytes_in, seconds_in
from reheard.proxy.bridge.rewrite import BridgeSettings
from reheard.sandbox.isolation.limits import Limits
from reheard.sandbox.options import SandboxOptions
from reheard.traces.translate import UPSTREAM_WIRES

_PAIR = re.compile(r"(?s)([^=]+)=(.*)")
_HEADER = re.compile(r"([\w-]+)\s*[:=]\s*([ -~]*)")


class RecordOptions(Struct, frozen=True, kw_only=True):
    """Each field is named like its option, and so like its key in a suite."""

    upstream: str | None = None
    host: tuple[str, ...] = ()
    timeout: float | None = None
    max_repeats: Annotated[int, msgspec.Meta(ge=2)] | None = None
    env: dict[str, str] = {}
    label: dict[str, str] = {}
    grade: str | None = None
    mount: tuple[str, ...] = ()
    sandbox: Literal["auto", "bwrap", "podman", "docker", "none"] = "auto"
    image: str | None = None
    max_memory: int | None = None
    max_processes: int | None = None
    max_disk: int | None = None
    repair: bool = False
    nudge: bool = False
    wire: str | None = None
    effort: str | None = None
    key_env: str | None = None
    key_command: str | None = None
    header: dict[str, str] = {}
    set: dict[str, object] = {}
    serial: bool = False
    flat_rate: bool = False

    def bridge(self, model: str | None) -> BridgeSettings:
        """Returns the bridge's settings, with every call pinned to `model`."""
        return BridgeSettings(
            wire=self.wire,
            model=model,
            effort=self.effort,
            key_env=self.key_env,
            key_command=self.key_command,
            headers=self.header,
            fields=self.set,
            serial=self.serial,
            flat_rate=self.flat_rate,
        )

    def sandbox_under(self, given: SandboxOptions, folder: Path) -> SandboxOptions:
        """Returns the suite's choices where the command line, `given`, has made none."""
        usual, limits = Limits(), given.limits
        if self.max_memory and limits.memory == usual.memory:
            limits = replace(limits, memory=self.max_memory)
        if self.max_processes and limits.processes == usual.processes:
            limits = replace(limits, processes=self.max_processes)
        if self.max_disk and limits.disk == usual.disk:
            limits = replace(limits, disk=self.max_disk)
        mounts = [Path(os.path.normpath(folder / Path(it).expanduser())) for it in self.mount]
        if missing := [path for path in mounts if not path.exists()]:
            raise ValueError(f"mount names {missing[0]}, which does not exist")
        return SandboxOptions(
            kind=self.sandbox if given.kind == "auto" else given.kind,
            image=given.image or self.image,
            mounts=[*given.mounts, *mounts],
            limits=limits,
        )


def read_options(table: Mapping[str, object]) -> RecordOptions:
    """Takes each value as TOML's own type, or as it is written on the command line.

    Raises ValueError, with the key, for one that is neither.
    """
    fields = dict(table)
    for key in table.keys() & _READERS.keys():
        try:
            fields[key] = _READERS[key](table[key])
        except ValueError as error:
            raise ValueError(f"{key}: {error}") from error
    options = msgspec.convert(fields, RecordOptions, strict=False)
    if options.wire and options.wire not in UPSTREAM_WIRES:
        raise ValueError(f"wire must be one of {', '.join(UPSTREAM_WIRES)}")
    return options


def as_list(value: object) -> list[object]:
    """Returns a list as it is, and any other value as a list of one."""
    return value if isinstance(value, list) else [value]


def _pairs(value: object, form: re.Pattern[str] = _PAIR) -> dict[str, str]:
    if isinstance(value, dict):
        value = [f"{name}={it}" for name, it in value.items()]
    found = [form.fullmatch(str(text)) for text in as_list(value)]
    if not all(found):
        raise ValueError('write it as { NAME = "value" }')
    return {pair[1]: pair[2] for pair in found if pair}


def _fields(value: object) -> object:
    if isinstance(value, dict):
        return value
    return {name: json.loads(text) for name, text in _pairs(value).items()}


_READERS: dict[str, Callable[[object], object]] = {
    "host": as_list,
    "mount": as_list,
    "timeout": lambda value: seconds_in(str(value)),
    "max_memory": lambda value: bytes_in(str(value)),
    "max_disk": lambda value: bytes_in(str(value)),
    "env": _pairs,
    "label": _pairs,
    "header": lambda value: _pairs(value, _HEADER),
    "set": _fields,
}
