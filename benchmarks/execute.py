"""`replay --execute`: reheard's own time beside the actions' and graders', and a second replay."""

import random
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import traffic
from measure import heading, row, timed

from reheard.lab.demo.model import scripted_model
from reheard.traces.store.find import home

GRADE = "python -B -m unittest -q test_all"
TESTS = """
import pathlib, unittest, zlib
import calc
class All(unittest.TestCase):
    def test_half(self):
        self.assertEqual(calc.half(7), 3.5)
    def test_the_rest(self):
        for file in sorted(pathlib.Path("src").rglob("*.txt")):
            for level in 1, 6:
                data = file.read_bytes()
                self.assertEqual(zlib.decompress(zlib.compress(data, level)), data)
"""
PARSERS = r"""
import re
def old(text): return re.findall(r"(?s)```(sh)\n(.*?)\n```", text)
def edited(text): return re.findall(r"(?s)```(sh)\n([^`]*?)(?:\n```|\Z)", text)
def edited_again(text): return re.findall(r"(?s)```(sh)\n(.*?)(?:\n?```|\Z)", text)
"""
LOOKS = ["ls src | head", "grep -rn half --include=*.py .", "cat calc.py", "git status --short"]


def script(edit: str) -> list[str]:
    """Twenty rounds, of which four run the tests and three are dropped."""
    rounds = [f"```sh\n{command}\n```" for command in [*LOOKS, GRADE] * 4]
    rounds[6], rounds[7] = f"```sh\n{edit}", "```sh\ncat calc.py"
    rounds[16] = "```sh\necho '# Halves.' >> calc.py```"
    return [*rounds, "Done."]


def record(name: str, files: int, replies: list[str]) -> None:
    """Records the old parser on a project of so many files, as the run NAME/run."""
    Path("parsers.py").write_text(PARSERS)
    project, chance = Path(name, "project"), random.Random(4)
    for number in range(files):
        file = project / f"src/{number % 200}/{number}.txt"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(traffic.code(chance, 8000))
    (project / "calc.py").write_text("def half(n):\n    return n // 2\n")
    (project / "test_all.py").write_text(TESTS)
    commit = "git -c user.name=b -c user.email=b@localhost commit -m Start"
    timed(f"cd {project} && git init && git add -A && {commit}")
    with scripted_model({"gpt-4o": replies}) as url:
        agent = "reheard agent --model gpt-4o --max-rounds 999 --parser ../../parsers.py:old Fix"
        options = f"--out ../run --upstream {url} --grade '{GRADE}'"
        timed(f"cd {project} && reheard record {options} -- {agent}")


def replay(name: str, parser: str) -> tuple[float, float]:
    """Returns the seconds of the whole command, and those spent in actions and graders."""
    parsers = "--baseline", "parsers.py:old", "--parser", f"parsers.py:{parser}"
    start = time.perf_counter()
    command = [sys.executable, "-m", "reheard.cli", "--debug", "replay", f"{name}/run", "--execute"]
    done = subprocess.run([*command, *parsers], capture_output=True, text=True, check=True)
    seconds = time.perf_counter() - start
    assert "inconclusive" not in done.stdout, done.stdout
    spent = re.search(r"([\d.]+) s in actions and ([\d.]+) s in graders", done.stderr)
    return seconds, float(spent[1]) + float(spent[2])


def main() -> None:
    edits = {"FAIL to PASS": "sed -i 's,//,/,' calc.py", "No flip": "echo 'X = 1' >> notes.py"}
    titles = "Actions and graders", "reheard's own", "Share", "Second replay", "Of the first"
    heading("Run", "Files", *titles, "Its actions and graders alone")
    for files in 20, 3000:
        for number, (title, edit) in enumerate(edits.items()):
            record(name := f"{files}-{number}", files, script(edit))
            shutil.rmtree(home() / "replays", ignore_errors=True)
            first, work = replay(name, "edited")
            second, new_work = replay(name, "edited_again")
            own, shares = first - work, (second / first, new_work / first)
            row(title, f"{files:,}", work, own, own / work, second, *shares)


if __name__ == "__main__":
    main()
