"""Named tests' results, from JUnit XML."""

import re
from collections import defaultdict
from collections.abc import Iterable
from xml.etree import ElementTree


class Results:
    def __init__(self, reports: Iterable[bytes]) -> None:
        self._by_name: defaultdict[str, list[tuple[str, bool]]] = defaultdict(list)
        self.found_a_report = False
        for report in reports:
            try:
                root = ElementTree.fromstring(report)
            except ElementTree.ParseError:
                continue
            self.found_a_report |= root.tag in ("testsuites", "testsuite")
            for case in root.iter("testcase"):
                self._by_name[case.get("name", "")].append(
                    (case.get("classname", ""), _passed(case))
                )

    def passed(self, test: str) -> bool:
        """A test that did not run has not passed."""
        outcomes = [ok for _, ok in self._by_name.get(test, ())]
        scope, name = _split(test)
        names = [name]
        if name not in self._by_name:  # SWE-bench cuts an id at its first space
            names = [known for known in self._by_name if known.startswith(f"{name} ")]
        for known in names:
            for class_name, ok in self._by_name[known]:
                if (
                    not scope
                    or f".{scope}".endswith(f".{class_name}")
                    or f".{class_name}".endswith(f".{scope}")
                ):
                    outcomes.append(ok)
        return bool(outcomes) and all(outcomes)


def _passed(case: ElementTree.Element) -> bool:
    expected_failure = case.find("skipped[@type='pytest.xfail']") is not None
    return expected_failure or not any(
        child.tag in ("failure", "error", "skipped") for child in case
    )


def _split(test: str) -> tuple[str, str]:
    """The dotted scope and the name, of `a/b.py::C::test[x]`, `test (a.b.C)` or `a.b.C.test`."""
    if unittest := re.fullmatch(r"(\w+) \(([\w.]+)\)", test):
        return unittest[2].removesuffix(f".{unittest[1]}"), unittest[1]
    path, bracket, parameters = test.partition("[")
    dotted = re.sub(r"\.py(?=::)", "", path).replace("::", ".").replace("/", ".").lstrip(".")
    scope, _, name = dotted.rpartition(".")
    return scope, name + bracket + parameters
