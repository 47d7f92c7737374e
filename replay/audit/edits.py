"""Finds edits that did not apply, and tells whether a run can have changed anything."""

import re
from collections.abc import Sequence

from reheard.common.jsonutil import as_object, as_text
from reheard.replay.actions import Action, Code, language_family
from reheard.replay.audit.rounds import Round

_EDIT_TOOL = re.compile(r"(?i)edit|replace|patch|apply_?diff|write_?(?:to_)?file|^write$|^insert")
_EDIT_COMMAND = re.compile(r"\b(?:apply_patch|git apply|patch -p\d|str_replace)\b")
_BLOCKS_FAILED = re.compile(r"(?m)^# \d+ SEARCH/REPLACE blocks? failed to match|^\w*DiffNoMatch")
_SUCCEEDED = re.compile(
    r"(?i)success(?:fully|\.|\W{1,3}true)|has been (?:updated|edited)|applied (?:edit|patch)"
    r"|file updated"
)
_NOT_MATCHED = "the text to replace is not in the file"
_CAUSES = {
    "the text to replace is not unique": re.compile(
        r"(?i)(?:multiple|found \d+) (?:exact )?(?:match|occurrence)|(?:not|must be) unique"
    ),
    "the file had not been read": re.compile(r"(?i)not been read|must read|modified since"),
    _NOT_MATCHED: re.compile(
        r"(?i)(?:text|string|content|context|lines?|old_?str\w*)\b.{0,40}not found"
        r"|(?:could not|couldn't|failed to|unable to|cannot) (?:find|match)|did not appear"
        r"|(?:does not|doesn't|did not) (?:match|apply)|no (?:\w+ ){0,2}match|hunk #?\d* ?failed"
        r"|patch failed|invalid context"
    ),
    "the edit broke the syntax": re.compile(r"(?i)introduced new syntax error"),
}
_REFUSED = re.compile(r'(?i)\W*+(?:tool_use_)?error\b|.{0,200}"success": ?false')

_READING_TOOL = re.compile(
    r"(?i)(?:read|view|list|search|grep|glob|find|ls|web_?(?:fetch|search))(?:_?(?:files?|dir\w*"
    r"|search))?$|todo_?(?:write|read)|update_(?:plan|topic)|submit|final_answer|attempt_completion"
)
_READING_COMMAND = re.compile(
    r"\s*(?:ls|cat|head|tail|wc|grep|rg|pwd|cd|echo|nl|tree|date|which|stat|pytest"
    r"|find(?!.* -(?:delete|exec|ok|fprint))|sed -n (?!.*-i)"
    r"|git (?:status|diff|log|show|grep))\b|\s*$"
)


def failed_edit(round: Round) -> str | None:
    """Says why an edit of the round did not apply, if one did not."""
    start = round.feedback[:1000]
    if ("SEARCH/" in start or "NoMatch" in start) and _BLOCKS_FAILED.search(start):
        return _NOT_MATCHED  # aider's, for whatever it took for an edit
    if round.reading.dialect == "search-replace" and not round.turn.native:
        return None  # what else aider sends is the output of linters and tests
    causes = (_cause(action, result) for action, result in round.outcomes if _is_edit(action))
    return next(filter(None, causes), None)


def has_edited(rounds: Sequence[Round]) -> bool:
    """Tells whether an edit tool did its job, which may have been outside the workspace."""
    return any(any(map(_is_edit, round.actions)) and not failed_edit(round) for round in rounds)


def only_reads(rounds: Sequence[Round]) -> bool:
    """Tells whether every action is known to leave all files alone."""
    for round in rounds:
        for action, result in round.outcomes:
            if not (_reads(action) or (_is_edit(action) and _cause(action, result))):
                return False
    return True


def _is_edit(action: Action) -> bool:
    if isinstance(action, Code):
        return _runs_an_edit(action.code)
    if as_object(action.arguments).get("command") == "view":
        return False
    script = _command_of(action) or as_text(action.arguments)
    return bool(_EDIT_TOOL.search(action.name) or _runs_an_edit(script))


def _runs_an_edit(script: str) -> bool:
    start = script[:300]
    may_name_one = "patch" in start or "apply" in start or "str_replace" in start  # quicker
    return start.startswith("edit ") or (may_name_one and bool(_EDIT_COMMAND.search(start)))


def _cause(action: Action, result: str) -> str | None:
    """Reads only how the result begins, since the rest may quote the file."""
    start = result[:400]
    success = _SUCCEEDED.search(start)
    if success:
        start = start[: success.start()]
    named = next((cause for cause, says in _CAUSES.items() if says.search(start)), None)
    is_edit_tool = not isinstance(action, Code) and _EDIT_TOOL.search(action.name)
    return named or (
        "the tool refused the edit" if is_edit_tool and _REFUSED.match(start) else None
    )


def _command_of(action: Action) -> str | None:
    if isinstance(action, Code):
        return action.code if language_family(action.language or "") == "bash" else None
    arguments = as_object(action.arguments)
    given = arguments.get("command") or arguments.get("cmd") or arguments.get("commands")
    return "\n".join(map(str, given)) if isinstance(given, list) else as_text(given) or None


def _reads(action: Action) -> bool:
    if not isinstance(action, Code) and _READING_TOOL.match(action.name):
        return True
    command = re.sub(r"\d?>(?:&\d| ?/dev/null)", "", _command_of(action) or ">")
    if re.search(r"[>`]|[$<]\(", command):
        return False
    return all(map(_READING_COMMAND.match, re.split(r"[;&|\n]+", command)))
