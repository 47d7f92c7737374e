"""Every command in the manual and in `--help` is run as it is written, before a scripted model."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from browser import viewing
from support import PROJECT, commit_all, conversation, reheard, serving, write

from reheard.cli.main import main
from reheard.lab.demo import stories
from reheard.traces import open_run

PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]
# These need other people's software, and are run with it in other tests.
RUN_ELSEWHERE = re.compile("--cluster|pypi:|--no-image|swe-tasks")
AGENT = """
import os, re, sys
def parse(text): return re.findall(r"(?s)```sh\\n(.*?)\\n```", text)
if __name__ == "__main__":
    os.execvp("reheard", ["reheard", "agent", "--parser", "commonmark", "--model", os.environ["MODEL"], "Go"])
"""
SESSION = '{"type": "assistant", "sessionId": "s", "message": {"content": "Hello."}}'
INSTANCE = '{"instance_id": "django__django-1", "repo": "django/django", "version": "3.1", "base_commit": "c", "problem_statement": "p", "test_patch": "--- /dev/null\\n+++ b/t.py\\n@@ -0,0 +1 @@\\n+x\\n", "FAIL_TO_PASS": ["t"]}'


def commands_in(page):
    blocks = "".join(re.findall(r"(?s)```(?:sh|console)\n.*?```", page.read_text()))
    return re.findall(r"(?m)^(?:\$ )?(reheard \w.*)$", blocks)


def examples_in_help():
    texts = [command.help for command in (main, *main.commands.values())]
    return [line for text in texts for line in re.findall(r"(?m)^ +(reheard .*)$", text)]


SOURCES = {page.name: lines for page in PAGES if (lines := commands_in(page))}
SOURCES["--help"] = examples_in_help()


@pytest.fixture
def project(provider, bubblewrap, monkeypatch, tmp_path):
    """All that the examples name. Each third-party tool is a stand-in; test_agents has the real ones."""
    provider.script(["```sh\nsed -i 's,//,/,' calc.py\n```", "Done."])
    for tool in "claude", "aider", "pi", "opencode", "codex", "gemini", "mini":
        write(f"bin/{tool}", "#!/bin/sh\nexec reheard agent Go").chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
    monkeypatch.setenv("BROWSER", "true")
    monkeypatch.setenv("MODEL", "gpt-4o")
    task = stories.write_task(Path("project/tasks/half")).absolute()
    monkeypatch.chdir("project")
    shutil.copytree(task / "repo", ".", dirs_exist_ok=True)
    shutil.copytree(PROJECT / "examples", "examples", ignore=shutil.ignore_patterns("fair-fight"))
    write("agent.py", AGENT)
    write("test_calc.py", "import calc\ndef test_half(): assert calc.half(7) == 3.5")
    write("suite.toml", 'tasks = ["tasks/half"]\ntools.ours.command = "reheard agent Go"')
    write("swe-bench-lite.jsonl", INSTANCE)
    for folder in "trajectories", "run_results/nano-output":
        write(f"{folder}/log.json", '[{"role": "assistant", "content": "```bash\\nls```"}]')
    monkeypatch.setenv("HOME", str(tmp_path / "home"))  # where `reheard import` looks
    write(tmp_path / "home/.claude/projects/shop/session.jsonl", SESSION)
    for folder in "runs", "experiments", "imported", ".":
        for tool, model in ("one", "gpt-4o"), ("other", "gpt-5"):
            name = "glued-fence" if (folder, tool) == (".", "one") else tool
            conversation(
                f"{folder}/{name}",
                ["```sh\nls\n```"],
                model=model,
                tool=tool,
                task="half",
                result="fail",
            )
    commit_all()
    reheard("record", "--grade", "pytest -q", "--", "python", "agent.py")
    return provider


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize("source", SOURCES)
def test_each_command_works(source, project):
    for written in SOURCES[source]:
        line = re.sub(r"https?://[\w.:]+", project.url, written)
        _, name, *words = shlex.split(line.partition(" -- ")[0], comments=True)
        known = {
            option for it in main.commands[name].params for option in it.opts + it.secondary_opts
        }
        assert {word for word in words if word.startswith("--")} <= known, line
        if "last" in words and not open_run("last").summary.grade:  # as its example assumes
            reheard("record", "--grade", "true", "--", "python", "agent.py")
        if name == "serve":
            with serving(*words, "--port", "0", out=f"../served-{len(line)}") as proxy:
                pass
            assert proxy.process.returncode == 0, line
        elif name == "view":
            with viewing(*words) as address:
                assert httpx.get(address.replace("/?", "/api/runs?")).json()["keys"], line
        elif not RUN_ELSEWHERE.search(line):
            done = subprocess.run(
                line, shell=True, input="", capture_output=True, text=True, check=False
            )
            assert done.returncode == 0, f"{line}\n{done.stderr}"


@pytest.mark.parametrize("name", main.commands)
def test_each_help_has_an_example_and_fits_the_screen(name):
    shown = reheard(name, "--help").stdout
    assert re.search(rf"(?m)^ +reheard .*\b{name}\b", shown)
    assert max(map(len, shown.split("\n"))) <= 80


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    for file, heading in re.findall(r"]\((?!http)([^)#]*)(?:#([^)]+))?", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text().lower().replace("`", ""))
            assert heading in [title.replace(" ", "-") for title in titles], heading


def test_the_manuals_python_runs(home):
    conversation(home / "runs/one", ["```sh\nls\n```", "Done."])
    examples = [
        code
        for page in PAGES
        for code in re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text())
    ]
    assert len(examples) >= 3
    for code in examples:
        subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
