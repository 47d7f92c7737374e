"""The third-party agents and parsers that some tests run. `make tools` installs them."""

import os
import re
import subprocess
from pathlib import Path

HOME = Path(__file__).parents[2] / ".tools" / "home"
NPM = HOME.parent / "npm"
PACKAGES = [
    "@mariozechner/pi-coding-agent@0.73.1",
    "opencode-ai@1.19.5",
    "@openai/codex@0.177.4",
    "@anthropic-ai/claude-code@2.1.358",
    "@google/gemini-cli@0.72.0",
    "cline@3.0.76",
]
RELEASES = [
    "mini-swe-agent==1.17.5",
    "gptme==0.31.0",
    "gptme==0.32.0",
    "smolagents==1.18.0",
    "smolagents==1.19.0",
    "smolagents[openai]==1.20.0",
    "aider-chat==0.50.1",
    "aider-chat==0.86.1",
]


def folder_of(requirement):
    return HOME / "releases" / re.sub(r"[^\w.]+", "-", requirement)


if __name__ == "__main__":
    from reheard.replay.parsers.pypi import environment_with

    os.environ["REHEARD_HOME"] = str(HOME)
    for requirement in RELEASES:
        print(environment_with(requirement))
    stamp = NPM / "installed"
    if not stamp.exists() or stamp.read_text().split() != PACKAGES:
        NPM.mkdir(parents=True, exist_ok=True)
        options = "--no-audit", "--no-fund", "--no-package-lock", "--prefix", NPM
        subprocess.run(["npm", "install", *options, *PACKAGES], check=True)
        stamp.write_text("\n".join(PACKAGES))
