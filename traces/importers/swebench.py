"""Grades from the reports that SWE-bench's harness writes."""

import codecs
import logging
import re
from pathlib import Path

from reheard.common.jsonutil import as_object, loads_or_none
from reheard.common.limits import MAX_SETTINGS_BYTES
from reheard.traces.schema.grade import Result

log = logging.getLogger(__name__)

# The harness scores an empty patch, and one that it could not apply or test, as not resolved.
# Where it blames its own machinery, there is no grade.
_LISTS: dict[str, Result] = {
    "error_ids": "fail",
    "empty_patch_ids": "fail",
    "unresolved_ids": "fail",
    "resolved_ids": "pass",
}


class Reports:
    """Looks beside a log, then in each folder above it, up to the one being imported."""

    def __init__(self) -> None:
        self._by_folder: dict[Path, dict[Path, dict[str, Result]]] = {}

    def grade(self, log_path: Path, root: Path, task: str, model: str | None) -> Result | None:
        for folder in log_path.absolute().parents:
            reports = {path: it for path, it in self._in(folder).items() if task in it}
            name = Path(model or "").name
            named = [path for path in reports if name and f"{name}." in path.name]
            own = [path for path in named if _is_of_model(path, name)]
            unnamed = [
                path
                for path in reports
                if path not in named and ("__" not in path.name or task in path.name)
            ]
            grades = {reports[path][task] for path in own or unnamed}
            if len(grades) > 1:
                log.warning("the reports in %s disagree on %s; it stays ungraded", folder, task)
            if grades:
                return grades.pop() if len(grades) == 1 else None
            if not folder.parent.is_relative_to(root.absolute()) and folder.name != task:
                break
        return None

    def _in(self, folder: Path) -> dict[Path, dict[str, Result]]:
        if folder not in self._by_folder:
            paths = (path for path in folder.glob("*.json") if ".traj" not in path.name)
            self._by_folder[folder] = {p: it for p in paths if p.is_file() and (it := _grades(p))}
        return self._by_folder[folder]


def _is_of_model(report: Path, model: str) -> bool:
    """Reads a name such as `vendor__model.run_id.json`. That of `gpt-5.1` is not `gpt-5`'s."""
    found = re.search(rf"(?<![^\W_]){re.escape(model)}\.(.*)", report.name)
    if found is None:
        return False
    return not (model[-1].isdigit() and re.fullmatch(r"\d\d?\b.*\..*\.json", found[1]))


def _grades(path: Path) -> dict[str, Result]:
    try:
        data = path.read_bytes() if path.stat().st_size <= MAX_SETTINGS_BYTES else b""
    except OSError:
        return {}
    if b"resolved" not in data:
        return {}
    report = as_object(loads_or_none(data.removeprefix(codecs.BOM_UTF8)))
    grades: dict[str, Result] = {  # the report of a single instance
        task: "pass" if entry["resolved"] else "fail"
        for task, entry in report.items()
        if isinstance(as_object(entry).get("resolved"), bool) and not entry.get("infra_failure")
    }
    for name, result in _LISTS.items():
        if isinstance(tasks := report.get(name), list):
            grades |= {task: result for task in tasks if isinstance(task, str)}
    if isinstance(broken := report.get("infra_failure_ids"), list):
        grades = {task: result for task, result in grades.items() if task not in broken}
    return grades
