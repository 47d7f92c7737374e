"""aider's SEARCH/REPLACE blocks. Each is the tool call `edit`, with its texts as written."""

import re

from reheard.replay.actions import Action, ToolUse
from reheard.replay.dialects.base import Dialect, Found

EDIT = "edit"

# aider turns to tags for a fence when the files themselves hold backticks.
_FENCE = r"(?:`{3,}+|</?(?:source|code|pre|codeblock|sourcecode)>)"
_HEAD = r"[ \t]*+<{5,9} SEARCH>?[ \t\r]*+\n"
_FENCE_LINE = rf"[ \t]*+{_FENCE}[^\n]*+\n"
_WORD_LINE = r"[^\s`]++[ \t\r]*+\n"
# Some models give the file's name a fence of its own.
_FENCED_PATH = (
    rf"(?!````|```(?:ba|z)?sh){_FENCE_LINE}(?=[^\s./]*+[./]){_WORD_LINE}(?:{_FENCE_LINE}){{1,2}}"
)
_DIVIDER = r"={5,9}[ \t\r]*+(?:\n|\Z)"
_TAIL = r"[ \t]*+>{5,9} REPLACE[ \t\r]*+(?:\n|\Z)"
_NEXT_HEAD = re.compile(rf"\s*?(?:[^\s`<]++[ \t\r]*+\n)?(?P<head>{_HEAD})")
_CLOSING_FENCE = re.compile(rf"\s*+{_FENCE}(?=[ \t\r]*+(?:\n|\Z))")
_FENCE_OR_HEAD = re.compile(rf"(?m)^(?:{_FENCE}|{_HEAD})")
_IS_FENCE = re.compile(rf"\s*+{_FENCE}")


def _read(text: str, marker: re.Match[str]) -> Found:
    """Reads every block up to the closing fence."""
    edits: list[ToolUse] = []
    head: re.Match[str] | None = marker
    position = marker.end()
    while head:
        # A line of = that is indented further underlines a heading in a docstring.
        indented = rf"(?m)^[ \t]{{,{head['head'].index('<')}}}{_DIVIDER}"
        divider = re.compile(indented).search(text, head.end())
        end = divider and re.compile(f"{indented}|^{_TAIL}").search(text, divider.end())
        if not (divider and end):
            return Found(edits, len(text), flaw="edit block never closed")
        path = _path_before(text, head.start("head"))
        search, replace = text[head.end() : divider.start()], text[divider.end() : end.start()]
        edits.append(ToolUse(EDIT, {"path": path, "search": search, "replace": replace}))
        position = end.end()
        head = _NEXT_HEAD.match(text, position)
    closing = _CLOSING_FENCE.match(text, position)
    is_fenced = marker.start() < marker.start("head")
    if is_fenced and not closing and (following := _FENCE_OR_HEAD.search(text, position)):
        closing = _CLOSING_FENCE.match(text, following.start())  # past lines left in the fence
    return Found(edits, closing.end() if closing else position)


def with_paths(actions: list[Action]) -> list[Action]:
    """Gives each edit that names no file the file of the edit before it, as aider does."""
    named: list[Action] = []
    path = ""
    for action in actions:
        if isinstance(action, ToolUse) and action.name == EDIT and "path" in action.arguments:
            path = action.arguments["path"] or path
            named.append(ToolUse(EDIT, action.arguments | {"path": path}))
        else:
            named.append(action)
    return named


def _path_before(text: str, head: int) -> str:
    """Finds the file's name, on the last line before `head` that is no bare fence."""
    lines = text[max(head - 1000, 0) : head].split("\n")[-4:-1]
    for line in reversed(lines):
        fence = _IS_FENCE.match(line)
        if fence is None:
            name = line.strip().rstrip(":").lstrip("#").strip().strip("`").strip("*")
            return "" if name == "..." or re.match(f"{_TAIL}|{_DIVIDER}", name) else name
        if re.search("[./]", tag := line[fence.end() :].strip()):
            return tag
    return ""


SEARCH_REPLACE = Dialect(
    name="search-replace",
    marker=re.compile(rf"(?m)^(?:{_FENCED_PATH}|{_FENCE_LINE}(?:{_WORD_LINE})?)?(?P<head>{_HEAD})"),
    read=_read,
    hint="To edit a file, write its path and then a SEARCH/REPLACE block.",
    clue="<< SEARCH",
)
