"""The third-party agents and parsers that some tests run. `make tools` installs them."""

import os
import re
import subprocess
import sys
from pathlib import Path

HOME = Path(__file__).parents[2] / ".tools" / "home"
NPM = HOME.parent / "npm"
TEMPLATES_FROM = "trl==1.21.0"
"""It ships the chat templates of many models. None of its code is run."""
TEMPLATES = HOME.parent / TEMPLATES_FROM.replace("==", "-")
PACKAGES = [
    "@mariozechner/pi-coding-agent@0.73.1",
    "opencode-ai@1.19.5",
    "@openai/codex@0.177.4",
    "@anthropic-ai/claude-code@2.1.358",
    "@google/gemini-cli@0.72.0",
    "cline@3.0.76",
    "@qwen-code/qwen-code@0.15.10",
    "axe-core@4.14.1",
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
    if not TEMPLATES.exists():
        install = sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-deps"
        subprocess.run([*install, "--target", TEMPLATES, TEMPLATES_FROM], check=True)
    stamp = NPM / "installed"
    if not stamp.exists() or stamp.read_text().split() != PACKAGES:
        NPM.mkdir(parents=True, exist_ok=True)
        options = "--no-audit", "--no-fund", "--no-package-lock", "--prefix", NPM
        subprocess.run(["npm", "install", *options, *PACKAGES], check=True)
        stamp.write_text("\n".join(PACKAGES))
