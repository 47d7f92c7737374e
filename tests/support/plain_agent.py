"""A code-as-action agent that shares no code with reheard: `plain_agent.py PARSER WAY STYLE`.

Its `strict` parser drops a fence that is never closed, and its `lenient` one takes it.
"""

import contextlib
import io
import json
import os
import re
import subprocess
import sys
import urllib.request


def strict(text):
    return re.findall(r"(?s)```(\w+)\n(.*?)\n```", text)


def lenient(text):
    return re.findall(r"(?s)```(\w+)\n(.*?)(?:\n```|\Z)", text)


def in_a_process(language, code, shell="bash"):
    program = "python3" if language == "python" else shell
    done = subprocess.run([program, "-c", code], capture_output=True, text=True, check=False)
    return done.returncode, done.stdout + done.stderr


class KeptShell:
    process = None

    def __call__(self, language, code):
        if language == "python":
            return in_a_process(language, code)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.process = self.process or subprocess.Popen(["bash"], text=True, **pipes)
        print(f"{code}\necho; echo ENDED $?", file=self.process.stdin, flush=True)
        lines = []
        while not (line := self.process.stdout.readline()).startswith("ENDED"):
            lines.append(line)
        return None, "".join(lines)


class KeptPython:
    def __init__(self):
        self.names = {}

    def __call__(self, language, code):
        if language != "python":
            return in_a_process(language, code)
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            try:
                exec(code, self.names)
            except Exception as error:
                return 1, f"{printed.getvalue()}It raised {error!r}"
        return 0, printed.getvalue()


WAYS = {
    "fresh": in_a_process,
    "dash": lambda language, code: in_a_process(language, code, "/bin/sh"),
    "shell": KeptShell(),
    "python": KeptPython(),
}
STYLES = {
    "bare": lambda code, text: text or "(nothing)",
    "tags": lambda code, text: f"<returncode>{code}</returncode>\n<output>\n{text}</output>",
    "prose": lambda code, text: f"Here is what happened\n{text[:600]}\nWhat now?",
    "json": lambda code, text: json.dumps({"output": text, "code": code}),
}


def ask(messages):
    body = json.dumps({"model": "gpt-4o", "messages": messages}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    with urllib.request.urlopen(urllib.request.Request(url, body)) as response:
        return json.load(response)["choices"][0]["message"]["content"]


def main(parse, run, report):
    messages = [{"role": "user", "content": "Make the check pass."}]
    while (reply := ask(messages)) != "Done.":
        said = "\n".join(report(*run(*action)) for action in parse(reply)) or "No action found."
        messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": said}]


if __name__ == "__main__":
    main(globals()[sys.argv[1]], WAYS[sys.argv[2]], STYLES[sys.argv[3]])
