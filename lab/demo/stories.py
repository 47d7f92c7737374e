"""The demo's task, and what its scripted models say."""

from pathlib import Path

PROMPT = "half(7) should be 3.5. Make half() right."

_TASK = f'''\
prompt = "{PROMPT}"
workspace = "repo"
hidden = "hidden"
grade = "python3 check.py"
'''
_FILES = {
    "task.toml": _TASK,
    "repo/calc.py": "def half(n):\n    return n // 2\n",
    "hidden/check.py": "from calc import half\n\nassert (half(7), half(8)) == (3.5, 4)\n",
}
_FIX = 'text = open("calc.py").read()\nopen("calc.py", "w").write(text.replace("//", "/"))'
_TRY = 'python3 -c "import calc; print(calc.half(7))"'


def _glued(words: str, python: str, shell: str) -> str:
    return f"{words}\n```python\n{python}\n``````sh\n{shell}\n```"


def _tagged(words: str, language: str, code: str) -> str:
    call = f"<tool_call:6124c78e>{language}\n{code}\n</tool_call:6124c78e>"
    return f"{words}<tool_calls:6124c78e>\n{call}\n</tool_calls:6124c78e>"


GLUED_FENCE = [
    "First, the files.\n```sh\nls\n```",
    "Now the function.\n```sh\ncat calc.py\n```",
    _glued("It floors. I will patch it and try it.", _FIX, _TRY),
    _glued("A syntax error? Once more.", _FIX, "cat calc.py"),
    "Does Python work at all?\n```python\nprint(7 / 2)\n```",
    _glued("It does, so the patch should too.", _FIX, _TRY),
    _glued("One last try.", _FIX, "grep -n return calc.py"),
    "I could not apply the patch: each attempt ended in a SyntaxError.",
]
FAIR_FIGHT = [
    "Let me start by reading the code.",
    "```sh\ncat calc.py\n```",
    _glued("It floors.", _FIX, _TRY),
    "That is all I can do here.",
]
STALL = ["Let me start by exploring the repository."]
DIALECT = [
    *STALL,
    _tagged("Listing the files.", "shell", "ls"),
    _tagged("Reading the module.", "shell", "cat calc.py"),
    _tagged("Searching instead.", "shell", "grep -rn half ."),
    _tagged("Checking the history.", "shell", "git log --oneline"),
    _tagged("Trying the function.", "shell", _TRY),
    _tagged("Printing it from Python.", "python", 'print(open("calc.py").read())'),
    _tagged("It must be floor division.", "python", _FIX),
]


def write_task(folder: Path) -> Path:
    """Writes the demo's task into `folder`, and returns that."""
    for name, content in _FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    return folder
