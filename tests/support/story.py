"""Records the plain agent with its old parser, and finds the grade that its new one really gets."""

import os
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import plain_agent
from provider import Provider, chat, response
from support import commit_all, reheard, reheard_json, write

PYTHON = "/usr/bin/python3"
AGENT = plain_agent.__file__
FILES = {
    "calc.py": "def half(n):\n    return n // 2\n",
    "check.py": "from calc import half\nassert half(7) == 3.5\n",
}
FIX, CHECK = "sed -i 's,//,/,' calc.py", f"{PYTHON} -B check.py"
PARSERS = "--parser", f"{AGENT}:lenient", "--baseline", f"{AGENT}:strict"


def block(code, language="sh"):
    return f"```{language}\n{code}\n```"


def dropped(code, language="sh"):
    return f"```{language}\n{code}"


class Retry(str):
    """A reply that the model gives only if its last one was dropped."""


@dataclass
class Story:
    replies: list
    way: str = "fresh"
    style: str = "tags"
    files: dict = field(default_factory=lambda: FILES)
    grade: str = CHECK
    variables: dict = field(default_factory=dict)
    name: str = "story"

    def __post_init__(self):
        self.folder, self.run = Path(self.name).absolute(), Path("runs", self.name).absolute()
        for path, text in self.files.items():
            write(self.folder / path, text)
        commit_all(self.folder)

    def answer(self, request):
        script = iter([*self.replies, "Done."])
        for told in (it["content"] for it in request.json["messages"] if it["role"] == "user"):
            was_dropped = told == "No action found."
            reply = next(it for it in script if was_dropped or not isinstance(it, Retry))
        return response(chat(str(reply), "gpt-4o"))

    def record(self, *command):
        """Records the old parser. Returns the grade that the new one gets, on a copy."""
        copy = shutil.copytree(self.folder, f"{self.folder}-fixed", symlinks=True)
        variables = os.environ | {"PATH": "/usr/bin:/bin"} | self.variables
        with Provider() as model:
            model.answer = self.answer
            options = "--out", self.run, "--upstream", model.url, "--grade", self.grade
            agent = command or (PYTHON, AGENT, "strict", self.way, self.style)
            reheard("record", *options, "--", *agent, cwd=self.folder, env=variables)
            variables["OPENAI_BASE_URL"] = f"{model.url}/v1"
            fixed = [PYTHON, AGENT, "lenient", self.way, self.style]
            subprocess.run(fixed, cwd=copy, env=variables, check=True)
        graded = subprocess.run(
            self.grade, shell=True, cwd=copy, env=variables, capture_output=True
        )
        return "fail" if graded.returncode else "pass"

    def outcome(self, *options):
        return reheard_json("replay", self.run, "--execute", *PARSERS, *options)["runs"][0][
            "outcome"
        ]
