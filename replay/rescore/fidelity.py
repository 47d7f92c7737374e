"""Compares what an action prints now with what its tool reported then.

A tool wraps the output in labels of its own, may cut it, and may put standard error last. So the
two are compared line by line and in any order, with dates, ids and durations masked.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from reheard.common.jsonutil import loads_or_none
from reheard.sandbox.dummies import DUMMY
from reheard.traces.redaction.redactor import MARKER
from reheard.traces.schema.grade import Grade
from reheard.traces.volatile import mask_volatile

_EXIT_CODE = re.compile(
    r"(?i)\A.{0,120}?(?:return_? ?code|exit(?:ed with)?[ _]?(?:code|status)?)\W{1,3}(\d+)\b",
    re.DOTALL,
)
_LABEL = re.compile(
    r"(?i)<[^<>]*>|\[.*\]|[^:]{1,40}:|(?:```|~~~|---|===).*|none"
    r"|.{0,80}\b(?:outputs?|observation|std(?:out|err)|exit(?:ed)?|return ?code|wall time|chunk id"
    r"|process group|token count|execution)\b.{0,80}"
)
_CUT = re.compile(r"(?i)truncated|elided|omitted|left out|too long|clipped")
_MOST_LINES_ABOUT_A_CUT = 16
_SHORTEST_SILENT_CUT = 400
# How a traceback and a shell say where they were depends on how the code was passed to them.
_FRAMES = re.compile(r'(?m)^(?:Traceback \(most recent call last\):|  File ".*(?:\n    .*)*)$')
_SHELL_PLACE = re.compile(r"(?m)^(?:/[\w/]*/)?((?:ba)?sh): (?:eval: |-c: )?(?:line )?(?:\d+: )?")
# What tells one machine from another: where Python is, and who owns the files of `ls -l`.
_MACHINE = re.compile(
    r"(?m)(?<![\w./-])[\w./-]*(?=/lib/python\d)|^total \d+$|^d[-rwxsStT]{9}\S*(?: +\S+){4}"
    r"|^[-l][-rwxsStT]{9}\S*(?: +\S+){3}"
)
_EXCEPTION = re.compile(r"(?:\w+\.)*(\w*(?:Error|Exception))(?:: (.*))?")
_FAILURE = re.compile(r"Error\b|Exception\b|\bFAIL|\bERROR|\berror\b|not found|No such file")


@dataclass(frozen=True, slots=True)
class Printed:
    """What one round's actions printed, beside what the tool reported of them."""

    output: str
    exit_codes: Sequence[int]
    recorded: str
    actions: str


def wrapping_of(rounds: Iterable[Printed]) -> frozenset[str]:
    """Learns the lines that the tool adds to most of its reports, whatever the action."""
    by_action = {one.actions: set(map(_shape, _extra(one))) for one in rounds}
    counts = Counter(line for lines in by_action.values() for line in lines)
    return frozenset(line for line, n in counts.items() if n > 1 and 2 * n > len(by_action))


def has_recorded_exit_code(printed: Printed) -> bool | None:
    """Whether the actions ended as the tool said that they did. None: it did not say."""
    said = _EXIT_CODE.match(printed.recorded)
    if said is None or said[0] in printed.output:
        return None
    return int(said[1]) in printed.exit_codes


def is_reproduced(printed: Printed, wrapping: frozenset[str]) -> bool:
    if has_recorded_exit_code(printed) is False:
        return False
    theirs = _lines(_unpacked(printed.recorded))
    known, text = set(theirs), "\n".join(theirs)
    ours = _lines(printed.output)
    missing = [line for line in ours if line not in known and not _is_in(line, text)]
    extra = [line for line in _extra(printed) if _shape(line) not in wrapping]
    if not missing and ours and _EXCEPTION.fullmatch(ours[-1]):
        return True  # each tool words an exception in its own way
    says_cut = _CUT.search(printed.recorded) or _CUT.search(printed.output)
    shown = sum(map(len, known.intersection(ours)))
    if says_cut and len(extra) <= _MOST_LINES_ABOUT_A_CUT and shown > sum(map(len, extra)):
        return True
    is_cut = len(printed.recorded) >= _SHORTEST_SILENT_CUT and len(printed.output) > len(text)
    return not extra and (not missing or is_cut)


def way_of_failing(grade: Grade) -> set[str]:
    """Returns what tells one failure from another: the failing tests, or else the error lines."""
    if grade.total is not None:
        return {f"{grade.passed} of {grade.total} tests pass", *grade.failed, *grade.missing}
    lines = (line for line in _lines(grade.output or "") if _FAILURE.search(line))
    return {f"exit code {grade.exit_code}", *(re.sub(r"\W{3,}", " ", line) for line in lines)}


def _extra(printed: Printed) -> Iterator[str]:
    """Yields the reported lines that are neither output, nor labels, nor the action quoted back."""
    ours = _lines(printed.output)
    known, text = set(ours), "\n".join([*ours, *_lines(printed.actions)])
    for line in _lines(_unpacked(printed.recorded)):
        bare = re.sub(r"^(?:<\w+>|[A-Za-z ]{1,24}: |[$>]+ )|</\w+>$", "", line)
        if not (line in known or _LABEL.fullmatch(line) or bare in text):
            yield line


def _is_in(line: str, text: str) -> bool:
    if line in text:
        return True
    exception = _EXCEPTION.fullmatch(line)
    if exception is None:
        return False
    return all(word in text for word in re.findall(r"\w+", exception[2] or exception[1]))


def _lines(text: str) -> list[str]:
    text = _SHELL_PLACE.sub(r"\1: ", _FRAMES.sub("", _MACHINE.sub("", text)))
    lines = (" ".join(line.split()) for line in mask_volatile(text).splitlines())
    return [line for line in lines if line and MARKER not in line and DUMMY not in line]


def _shape(line: str) -> str:
    return re.sub(r"\d+", "0", line) if re.search("[A-Za-z]", line) else line


def _unpacked(report: str) -> str:
    """Adds nothing to plain text. Of a report in JSON, returns the strings."""
    parsed = loads_or_none(report) if report.startswith('{"') else None
    is_wrapper = isinstance(parsed, dict) and not {"output", "stdout", "result"}.isdisjoint(parsed)
    return "\n".join(_strings(parsed)) if is_wrapper else report


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings(inner)
