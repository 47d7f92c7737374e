"""Reads the results of named tests from JUnit XML."""

import re
from collections import defaultdict
from collections.abc import Iterable
from xml.etree import ElementTree

from reheard.sandbox.grading.results import Status

_WORST_FIRST: tuple[Status, ...] = ("failed", "skipped", "passed")


class Results:
    def __init__(self, reports: Iterable[bytes]) -> None:
        self._by_name: defaultdict[str, list[tuple[str, Status]]] = defaultdict(list)
        self.found_a_report = False
        for report in reports:
            try:
                root = ElementTree.fromstring(report)
            except ElementTree.ParseError:
                continue
            self.found_a_report |= root.tag in ("testsuites", "testsuite")
            for case in root.iter("testcase"):
                self._by_name[case.get("name", "")].append(
                    (case.get("classname", ""), _status(case))
                )

    def status(self, test: str) -> Status | None:
        """Returns the worst result of the cases that `test` names, or None if none ran."""
        outcomes = [status for _, status in self._by_name.get(test, ())]
        scope, name = _split(test)
        names = [name]
        if name not in self._by_name:  # SWE-bench cuts an id at its first space
            names = [known for known in self._by_name if known.startswith(f"{name} ")]
        for known in names:
            for class_name, status in self._by_name[known]:
                if (
                    not scope
                    or f".{scope}".endswith(f".{class_name}")
                    or f".{class_name}".endswith(f".{scope}")
                ):
                    outcomes.append(status)
        return min(outcomes, key=_WORST_FIRST.index, default=None)


def _status(case: ElementTree.Element) -> Status:
    tags = {child.tag for child in case}
    if tags & {"failure", "error"}:
        return "failed"
    is_expected_failure = case.find("skipped[@type='pytest.xfail']") is not None
    return "skipped" if "skipped" in tags and not is_expected_failure else "passed"


def _split(test: str) -> tuple[str, str]:
    """Splits into scope and name an id like `a/b.py::C::test[x]` or `test (a.b.C)`."""
    if unittest := re.fullmatch(r"(\w+) \(([\w.]+)\)", test):
        return unittest[2].removesuffix(f".{unittest[1]}"), unittest[1]
    path, bracket, parameters = test.partition("[")
    dotted = re.sub(r"\.py(?=::)", "", path).replace("::", ".").replace("/", ".").lstrip(".")
    scope, _, name = dotted.rpartition(".")
    return scope, name + bracket + parameters
