"""Seeded stories, whose truth is the grade that the fixed agent gets when it is really run."""

import os
import random

import pytest
from plain_agent import STYLES
from story import FILES, FIX, PARSERS, Retry, Story, block, dropped
from support import reheard_json

STORIES = int(os.environ.get("REHEARD_STORIES", 40))
SEED = int(os.environ.get("REHEARD_SEED", 1))
PROJECT = FILES | {
    "check.py": "import _version\n" + FILES["check.py"],
    "docs/notes.md": "Notes.\n",
    "_version.py": "VERSION = 1\n",
    "build/fixed.py": "def half(n):\n    return n / 2\n",
    ".gitignore": "_version.py\nbuild/\n__pycache__/\n",
}
RIGHT = "def half(n): return n / 2"
SHELL = {
    "looks": ["ls", "cat calc.py", "pwd", "git status --short", "python3 -B check.py", "date; seq 400", "ls -la", "echo $PLACE", "cat missing"],
    "states": ["cd docs", "PLACE=calc.py", "export PLACE=docs/notes.md", "fix() { sed -i 's,//,/,' calc.py; }", "echo x > build/ready", "cd docs && ls", "mkdir -p out"],
    "edits": [
        FIX,
        f"echo '{RIGHT}' > calc.py",
        "cp build/fixed.py calc.py",
        "sed -i 's,//,/,' ${PLACE:-docs/notes.md}",
        "fix",
        f"test -f build/ready && {FIX}",
        f"[[ -f calc.py ]] && {FIX}",
        "echo ')' >> calc.py",
        f"grep -q // calc.py && {FIX} || echo ')' >> calc.py",
        "rm _version.py",
        "echo more >> docs/notes.md",
    ],
}  # fmt: skip
PYTHON = {
    "looks": ["print(open('calc.py').read())", "import os; print(sorted(os.listdir()))", "print(source)", "print(2 + 2)"],
    "states": ["source = open('calc.py').read()", "import os; os.chdir('docs')", "import pathlib", "sign = '/'"],
    "edits": [
        f"with open('calc.py', 'w') as file: file.write('{RIGHT}')",
        "new = source.replace('//', '/')\nwith open('calc.py', 'w') as file: file.write(new)",
        f"pathlib.Path('calc.py').write_text('{RIGHT}')",
        "import shutil; shutil.copy('build/fixed.py', 'calc.py')",
        "with open('calc.py', 'a') as file: file.write(')')",
    ],
}  # fmt: skip


def generated(number):
    chance = random.Random(f"{SEED}-{number}")
    way = ["fresh", "shell", "python", "dash"][number % 4]
    uses_python = way == "python" or (way == "fresh" and chance.random() < 0.3)
    language, moves = ("python", PYTHON) if uses_python else ("sh", SHELL)
    replies = []
    for _ in range(chance.randint(1, 4)):
        kind = chance.choice(["looks", "looks", "states"])
        replies.append(
            chance.choice([block, block, block, dropped])(chance.choice(moves[kind]), language)
        )
    for _ in range(chance.randint(1, 2)):
        edit = chance.choice(moves["edits"] + moves["edits"][:2])
        replies.append(dropped(edit, language))
        if chance.random() < 0.4:
            retry = chance.choice([edit, *moves["edits"]])
            replies.append(chance.choice([block, dropped])(retry, language))
        if chance.random() < 0.6:
            replies.append(block(chance.choice(moves["looks"]), language))
    return Story(replies, way, chance.choice(list(STYLES)), PROJECT, name=f"story-{number}")


def retrying(number):
    """The model tries an edit again, often in other words, only because it was dropped."""
    chance = random.Random(f"{SEED}-retry-{number}")
    edits = [FIX, "echo ')' >> calc.py"]
    edits += [f"echo 'def half(n): return n {sign} 2' > calc.py" for sign in "/*-"]
    edit, looks = chance.choice(edits), SHELL["looks"]
    retry = Retry(block(chance.choice([edit, chance.choice(edits)])))
    replies = [block(chance.choice(looks)), dropped(edit), retry, block(chance.choice(looks))]
    return Story(replies, "fresh", chance.choice(list(STYLES)), PROJECT, name=f"story-{number}")


def outcomes_of(stories):
    replayed = reheard_json("replay", *(story.run for story in stories), "--execute", *PARSERS)
    return [run["outcome"] for run in replayed["runs"]]


@pytest.mark.slow
@pytest.mark.timeout(30 * STORIES)
def test_unchanged_never_hides_a_grade_that_a_retry_overwrote(bubblewrap):
    stories = [retrying(number) for number in range(STORIES // 2)]
    truths = [story.record() for story in stories]
    results = list(zip(stories, truths, outcomes_of(stories), strict=True))
    firm = [it for it in results if it[2]["evidence"] in ("unchanged", "exact")]
    assert len(firm) >= len(stories) // 4
    assert [(it.replies, o["evidence"]) for it, truth, o in firm if o["after"] != truth] == []


@pytest.mark.slow
@pytest.mark.timeout(30 * STORIES)
def test_no_claim_is_false_and_most_fixes_are_settled(bubblewrap):
    stories = [generated(number) for number in range(STORIES)]
    truths = [story.record() for story in stories]
    outcomes = outcomes_of(stories)
    results = list(zip(stories, truths, outcomes, strict=True))
    false = [
        (it.name, it.way, it.replies, o["evidence"])
        for it, truth, o in results
        if o["after"] not in (truth, None)
    ]
    fixes = [(it, o) for it, truth, o in results if (o["before"], truth) == ("fail", "pass")]
    unsettled = [
        (it.name, it.way, it.replies, o["reason"]) for it, o in fixes if o["after"] is None
    ]
    settled = sum(outcome["after"] is not None for outcome in outcomes)
    print(
        f"{settled} of {STORIES} settled; {len(fixes) - len(unsettled)} of {len(fixes)} fixes",
        *unsettled,
        sep="\n",
    )
    assert not false, "\n".join(map(str, false))
    assert len(fixes) >= STORIES // 5
    assert len(unsettled) <= 0.2 * len(fixes)
