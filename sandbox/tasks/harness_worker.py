"""Answers one question from the `swebench` package: JSON in, JSON out.

It is run by path, in a process of its own, and imports nothing of reheard. Only the package's
tables, scripts and log parsers are loaded, so its large dependencies are not installed.
"""

import json
import sys
from importlib import import_module
from types import ModuleType
from typing import Any

_UNUSED_DEPENDENCIES = ("datasets", "dotenv", "requests", "tqdm")


class _Unused(ModuleType):
    def __getattr__(self, name: str) -> Any:
        return lambda *arguments: None


def _load(folder: str) -> None:
    sys.path.append(folder)
    for name in _UNUSED_DEPENDENCIES:
        sys.modules[name] = _Unused(name)
    for name in "swebench", "swebench.harness":  # their __init__.py imports everything
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [f"{folder}/{name.replace('.', '/')}"]


def _parsers() -> dict[str, Any]:
    """Finds the log parsers by every name that they have."""
    package = import_module("swebench.harness.log_parsers")
    modules = [it for it in vars(package).values() if isinstance(it, ModuleType)]
    members = (member for module in modules for member in vars(module).items())
    return {name: parser for name, parser in members if name.startswith("parse_log_")}


def parse(parser: str, log: str) -> dict[str, str]:
    constants = import_module("swebench.harness.constants")
    function = _parsers()[parser]
    tests = log.partition(constants.START_TEST_OUTPUT)[2].partition(constants.END_TEST_OUTPUT)[0]
    return dict(function(tests, None) or function(log, None))


def parser_names() -> list[str]:
    """Leaves out the few parsers that need more than a log."""
    names = []
    for name, parser in _parsers().items():
        try:
            parser("", None)
        except AttributeError:
            continue
        names.append(name)
    return names


def specs(instances: list[dict[str, str]]) -> list[dict[str, Any] | None]:
    return [_spec(instance) for instance in instances]


def _spec(instance: dict[str, str]) -> dict[str, Any] | None:
    constants = import_module("swebench.harness.constants")
    repo = instance["repo"]
    table = constants.MAP_REPO_VERSION_TO_SPECS.get(repo, {}).get(instance["version"])
    if table is None or repo in constants.FAIL_ONLY_REPOS:
        return None
    scripts = import_module("swebench.harness.test_spec.create_scripts")
    spec = {
        "eval_lines": scripts.make_eval_script_list(
            instance, table, "testbed", "/testbed", instance["base_commit"], instance["test_patch"]
        ),
        "log_parser": import_module("swebench.harness.log_parsers")
        .MAP_REPO_TO_PARSER[repo]
        .__name__,
    }
    if constants.MAP_REPO_TO_EXT[repo] != "py":
        return spec
    tests = import_module("swebench.harness.test_spec.python").get_test_directives(instance)
    python = table | {
        "test_command": " ".join([table["test_cmd"], *tests]),
        "requirements_files": constants.MAP_REPO_TO_REQS_PATHS.get(repo, []),
        "environment_files": constants.MAP_REPO_TO_ENV_YML_PATHS.get(repo, []),
    }
    return spec | {"python": python}


if __name__ == "__main__":
    _load(sys.argv[1])
    questions: dict[str, Any] = {"parse": parse, "parser_names": parser_names, "specs": specs}
    json.dump(questions[sys.argv[2]](*json.load(sys.stdin.buffer)), sys.stdout)
