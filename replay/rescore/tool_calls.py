"""Reads agents' tool calls as what they do: run code, edit a file, look, or submit."""

import re
import shlex
from typing import Any

from reheard.common.jsonutil import Object, as_object, as_objects, loads_or_none
from reheard.replay.actions import Action, Code, ToolUse, language_family
from reheard.replay.rescore.apply_patch import ApplyPatch
from reheard.replay.rescore.edits import Edit, InsertLines, Replace, SearchReplace, Write

_LANGUAGES = {
    **dict.fromkeys(
        ("bash", "execute_bash", "exec_command", "shell_command", "run_shell_command"), "bash"
    ),
    **dict.fromkeys(("execute_command", "local_shell", "run_command", "terminal"), "bash"),
    **dict.fromkeys(("python", "code_interpreter", "execute_ipython_cell"), "python"),
}
_ONLY_LOOKS = re.compile(
    r"(?i)read(?:_file|_many_files)?|view(?:_image)?|glob|grep(?:_search)?|find|ls|list(?:_\w+)?"
    r"|search_(?:files|file_content)|todo_?(?:write|read)|write_todos|update_(?:plan|topic)|think"
)
_SUBMITS = frozenset({"submit", "finish", "final_answer", "attempt_completion", "task_complete"})
_PATH = ("file_path", "filePath", "path", "filename")
_FOLDER = ("workdir", "cwd", "dir_path", "directory")
_OLD = ("old_string", "oldString", "oldText", "old_str")
_NEW = ("new_string", "newString", "newText", "new_str")
_EVERYWHERE = ("replace_all", "replaceAll", "allow_multiple")
# Codex takes this shell command for a call to its own tool.
_PATCH_COMMAND = re.compile(
    r"(?s)\s*(?:cd +(\S+) *&& *)?apply_?patch +(?:<< *['\"]?\w+['\"]?\n|')"
    r"(\*\*\* Begin Patch.*\*\*\* End Patch)\s*(?:\w+|')\s*"
)


def as_code(action: Action) -> Code | None:
    """Returns the code that an action runs, if that is what it does."""
    if isinstance(action, Code):
        return action
    fields = as_object(action.arguments)
    language = _LANGUAGES.get(language_family(action.name))
    source = _first(fields, "command", "cmd", "code")
    if isinstance(source, list):
        source = shlex.join(map(str, source))
    return Code(language, source) if language and isinstance(source, str) else None


def folder_of(action: Action) -> str | None:
    """Returns the folder in which a call asks to be run."""
    folder = None if isinstance(action, Code) else _first(as_object(action.arguments), *_FOLDER)
    return folder if isinstance(folder, str) and folder else None


def path_of(action: Action) -> str | None:
    path = None if isinstance(action, Code) else _first(as_object(action.arguments), *_PATH)
    return path if isinstance(path, str) and path else None


def only_looks(action: ToolUse) -> bool:
    is_view = as_object(action.arguments).get("command") == "view"
    return is_view or _ONLY_LOOKS.fullmatch(action.name) is not None


def is_submit(action: ToolUse) -> bool:
    return action.name.lower() in _SUBMITS


def as_edit(action: Action, *, has_apply_patch: bool) -> Edit | None:
    """Returns the edit that a call makes. The tool may also have `apply_patch` as a command."""
    if code := as_code(action):
        command = _PATCH_COMMAND.fullmatch(code.code) if has_apply_patch else None
        if command is None or "'\"'\"'" in command[2]:
            return None
        return ApplyPatch(command[2], f"{folder_of(action) or '.'}/{command[1] or '.'}")
    assert isinstance(action, ToolUse)
    name, fields, path = action.name.lower(), as_object(action.arguments), path_of(action)
    if name in ("apply_patch", "patch"):
        patch = _first(fields, "input", "patch", "patchText") or action.arguments
        return ApplyPatch(patch) if isinstance(patch, str) else None
    if path is None:
        return None
    if name in ("str_replace_editor", "str_replace_based_edit_tool", "file_editor"):
        name = str(fields.get("command"))
    match name, fields:
        case "edit", {"search": str(search), "replace": str(replace)}:
            return SearchReplace(path, search, replace)
        case ("write" | "write_file" | "write_to_file", {"content": str(text)}):
            return Write(path, text)
        case "create", {"file_text": str(text)}:
            return Write(path, text, may_exist=False)
        case "insert", {"insert_line": int(line)}:
            inserted = _first(fields, "insert_text", "new_str")
            return InsertLines(path, line, inserted) if isinstance(inserted, str) else None
        case (("edit" | "multiedit" | "replace" | "str_replace" | "edit_file"), _):
            return _replacement(path, fields, in_turn=name == "multiedit")
    return None


def _replacement(path: str, fields: Object, *, in_turn: bool) -> Replace | None:
    listed = fields.get("edits")
    edits = as_objects(loads_or_none(listed) if isinstance(listed, str) else listed) or [fields]
    changes = []
    for edit in edits:
        old, new = _first(edit, *_OLD), _first(edit, *_NEW)
        if not (isinstance(old, str) and isinstance(new, str)):
            return None
        changes.append((old, new, _first(edit, *_EVERYWHERE) is True))
    return Replace(path, tuple(changes), in_turn)


def _first(fields: Object, *names: str) -> Any:
    return next((fields[name] for name in names if fields.get(name) is not None), None)
