"""A strict parser, of the kind that mini-swe-agent 1 has: exactly one well-closed bash block."""

import re

BLOCK = re.compile(r"```bash\s*\n(.*?)\n```", re.DOTALL)


def parse(text: str) -> str:
    commands = BLOCK.findall(text)
    if len(commands) != 1:
        raise ValueError(f"found {len(commands)} blocks")
    return commands[0]
