"""A parser that is a method, and takes more than the text, needs an adapter of three lines.

reheard replay last --parser examples/method_adapter.py:parse
"""

import re


class Agent:
    """Stands for your own class."""

    def __init__(self, language: str) -> None:
        self.block = re.compile(rf"```{language}\n(.*?)\n```", re.DOTALL)

    def parse_actions(self, message: dict[str, str], limit: int) -> list[str]:
        return self.block.findall(message["content"])[:limit]


agent = Agent("bash")


def parse(text: str) -> list[str]:
    return agent.parse_actions({"role": "assistant", "content": text}, limit=1)
