"""Changes a reply inside its own events, so that signatures and unknown blocks stay as they are.

A body that is not streamed is a series of one event.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from reheard.common.jsonutil import Object
from reheard.traces.translate.edit import anthropic, chat, gemini, responses
from reheard.traces.translate.edit.base import Edit


class Editor(NamedTuple):
    """The functions that edit one wire's replies and requests."""

    apply: Callable[[Edit, Sequence[Object], list[Object]], list[Object]]
    """Takes the events that the tool already has and those held back, and returns the latter."""
    add_turns: Callable[[Object, str, str], None]
    """Adds a turn of the model's and one of the user's to a request's body."""


EDITORS = {
    "chat": Editor(chat.apply, chat.add_turns),
    "responses": Editor(responses.apply, responses.add_turns),
    "anthropic": Editor(anthropic.apply, chat.add_turns),
    "gemini": Editor(gemini.apply, gemini.add_turns),
}
