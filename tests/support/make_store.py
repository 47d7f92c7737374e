"""Has a release write a small store, for the tests of every later one: `make_store.py REHEARD`.

Run it in an empty folder with a neutral path, such as /srv in a container, and pack that folder as
`tests/fixtures/store-VERSION.tar.xz`. The model is scripted.
"""

import shutil
import subprocess
import sys
from pathlib import Path

from provider import Provider

# The agent's strict parser drops the fix, whose fence is never closed.
REPLIES = ["```sh\ncat calc.py\n```", "```sh\nsed -i 's,//,/,' calc.py", "Done."]
CALC = "def half(n):\n    return n // 2\n"
CHECK = "from calc import half\nassert half(7) == 3.5\n"
TASK = """\
prompt = "Make half() right."
workspace = "repo"
hidden = "hidden"
grade = "python3 -B check.py"
"""
SUITE = """\
tasks = ["half"]
models = ["gpt-4o"]
upstream = "{upstream}"
tools.strict.command = "python3 project/agent.py strict fresh tags"
tools.lenient.command = "python3 project/agent.py lenient fresh tags"
"""


def main(program):
    here = Path.cwd()
    variables = {"PATH": "/usr/bin:/bin", "HOME": "/home/user", "REHEARD_HOME": f"{here}/store"}
    variables["TMPDIR"] = str(here)  # 0.1.0 needs it on the same disk as the store

    def run(*words, folder=here):
        subprocess.run(words, cwd=folder, env=variables, check=True)

    with Provider() as model:
        model.script(REPLIES)
        files = {
            "project/calc.py": CALC,
            "project/check.py": CHECK,
            "project/agent.py": Path(__file__).with_name("plain_agent.py").read_text(),
            "half/task.toml": TASK,
            "half/repo/calc.py": CALC,
            "half/hidden/check.py": CHECK,
            "suite.toml": SUITE.format(upstream=model.url),
        }
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)
        git = "git", "-C", "project", "-c", "user.name=test", "-c", "user.email=test@localhost"
        run(*git, "init", "--quiet", "--template=")
        run(*git, "add", "--all")
        run(*git, "commit", "--quiet", "--message=Start")

        def record(name, *words, folder=here):
            options = "--upstream", model.url, "--label", f"name={name}"
            run(program, "record", *options, *words, "strict", "fresh", "tags", folder=folder)

        agent = "--", "python3", "agent.py"
        record("in-place", "--grade", "python3 -B check.py", *agent, folder="project")
        lenient = *agent, "lenient", "fresh", "tags"
        run(program, "export", "last", "--to", "atif", "-o", "log.json")
        run(program, "rerun", "last", "--label", "name=rerun", *lenient, folder="project")
        record("of-a-task", "--task", "half", "--", "python3", "project/agent.py")
        run(program, "import", "log.json")
        run(program, "grid", "suite.toml", "--out", "grid")
    for unwanted in "store/ca", "project/.git":  # a private key, and what a snapshot must outlast
        shutil.rmtree(unwanted)


if __name__ == "__main__":
    main(sys.argv[1])
