"""Repairs replies for a tool that reads fenced code."""

import re
from collections.abc import Iterator
from itertools import groupby

from reheard.common.jsonutil import as_object, loads_or_none
from reheard.replay import builtin
from reheard.replay.actions import Action, Code, language_family
from reheard.replay.dialects.base import line_before
from reheard.replay.dialects.edit_blocks import SEARCH_REPLACE
from reheard.replay.dialects.fence import FENCE
from reheard.replay.dialects.fence_scanner import NEVER_CLOSED, Block
from reheard.replay.repair.text_calls import may_be_cut_off, with_wrappers
from reheard.traces.schema.call import Repair
from reheard.traces.translate.edit.base import Edit, Replacement

_FENCE = re.compile(r"`{3,}|~{3,}")
_TAG = re.compile(r"```(\w+)")
_NAMES_FENCES = re.compile(r"(?i)\bfenced\b|\bcode (?:block|fence)|triple backtick")
_LANGUAGE_OF_TOOL = {
    **dict.fromkeys(("execute_bash", "execute_command", "run_command", "terminal"), "bash"),
    **dict.fromkeys(("run_shell_command", "exec_command", "run_shell"), "bash"),
    **dict.fromkeys(("execute_python", "run_python", "python_interpreter"), "python"),
}
_RUNNABLE = ("bash", "python")


def asks_for_fences(system: str) -> bool:
    shows_one = any(language_family(tag) in _RUNNABLE for tag in _TAG.findall(system))
    return shows_one or _NAMES_FENCES.search(system) is not None


def make_well_formed(text: str, model: str | None) -> Edit | None:
    """Gives each fence a line of its own, and closes an open block. It only ever inserts."""
    blocks = builtin.fenced_blocks(text, model)
    # A block in a quotation starts with its line, and not with its fence.
    flawed = [it for it in blocks if it.flaw and it.code and _FENCE.match(text, it.start)]
    if not flawed or loads_or_none(text) is not None:
        return None
    insertions = dict(pair for block in flawed for pair in _insertions(text, block))
    return Edit(
        [Repair("fence", flaw) for flaw in dict.fromkeys(str(block.flaw) for block in flawed)],
        [Replacement(at, at, insertions[at]) for at in sorted(insertions)],
    )


def _insertions(text: str, block: Block) -> Iterator[tuple[int, str]]:
    opener = _FENCE.match(text, block.start)
    assert opener is not None
    before = line_before(text, block.start)
    is_in_a_list = re.fullmatch(r"(?:\s|[-*+] |\d+[.)] )*", before) is not None
    indent = " " * len(before.expandtabs(4)) if is_in_a_list else ""
    if not is_in_a_list:
        yield block.start, "\n"
    at = block.code_end
    line_break = f"\n{indent}" if line_before(text, at).strip() else ""
    if block.flaw == NEVER_CLOSED:
        yield at, (line_break or indent) + opener[0]
        return
    if line_break:
        yield at, line_break
    rest = text[at + len(opener[0]) : block.end]
    if rest.strip(f"{opener[0][0]} \t\r"):
        yield block.end - len(rest.lstrip(" ")), "\n"


def from_dialect(text: str, model: str | None, system: str) -> Edit | None:
    """Rewrites as fences the code that a reply holds in a dialect which the prompt never shows."""
    reading = builtin.read(text, model, cut_off=may_be_cut_off(text))
    for dialect in reading.sources:
        if dialect is FENCE or dialect is SEARCH_REPLACE or dialect.marker.search(system):
            return None
    blocks = [_as_code(action) for action in reading.actions]
    if not blocks or None in blocks:
        return None
    fenced = zip(reading.spans, (_fenced(code, system) for code in blocks if code), strict=True)
    groups = {span: "\n".join(it for _, it in same) for span, same in groupby(fenced, _span)}
    replacements = []
    for (start, end), fences in zip(with_wrappers(text, groups), groups.values(), strict=True):
        opening, closing = "\n" if start else "", "\n" if text[end:].strip() else ""
        replacements.append(Replacement(start, end, f"{opening}{fences}{closing}"))
    return Edit([Repair("dialect", f"{reading.dialect} rewritten as a fence")], replacements)


def _span(pair: tuple[tuple[int, int], str]) -> tuple[int, int]:
    return pair[0]


def _as_code(action: Action) -> Code | None:
    if isinstance(action, Code):
        return action
    language = _LANGUAGE_OF_TOOL.get(action.name.lower()) or language_family(action.name)
    arguments = as_object(action.arguments)
    code = next((arguments[key] for key in ("command", "cmd", "code") if key in arguments), None)
    changes_meaning = not arguments.keys().isdisjoint(("workdir", "cwd", "directory", "dir_path"))
    if language in _RUNNABLE and isinstance(code, str) and code.strip() and not changes_meaning:
        return Code(language, code)
    return None


def _fenced(code: Code, system: str) -> str:
    """Writes a block, under the tag that the prompt uses for its language."""
    family = language_family(code.language or "")
    tag = next((it for it in _TAG.findall(system) if language_family(it) == family), family)
    longest = max(map(len, re.findall(r"(?m)^ {0,3}(`+)", code.code)), default=0)
    fence = "`" * max(longest + 1, 3)
    return f"{fence}{tag}\n{code.code}\n{fence}"
