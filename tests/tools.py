"""The third-party agents and parsers that some tests run. `make tools` installs them."""

import os
from pathlib import Path

HOME = Path(__file__).parent.parent / ".tools" / "home"
RELEASES = [
    "mini-swe-agent==1.17.5",
    "gptme==0.31.0",
    "gptme==0.32.0",
    "smolagents==1.18.0",
    "smolagents==1.19.0",
    "aider-chat==0.50.1",
    "aider-chat==0.86.1",
]


def folder_of(requirement):
    return HOME / "releases" / requirement.replace("==", "-")


if __name__ == "__main__":
    from reheard.replay.parsers.releases import environment_with

    os.environ["REHEARD_HOME"] = str(HOME)
    for requirement in RELEASES:
        print(environment_with(requirement))
