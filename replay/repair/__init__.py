"""Decides what `--repair` changes in a reply. It reads with `builtin`, and calls no model.

Inventing a call is worse than missing one, so an example, a plain fence in an answer, an unknown
tool and a reply that was cut off are left alone.
"""

import re
from functools import cached_property

from reheard.replay import builtin
from reheard.replay.repair import fences, markers, text_calls
from reheard.replay.repair.arguments import repair_arguments
from reheard.replay.stall import is_stall
from reheard.traces.schema.call import Reply
from reheard.traces.schema.messages import Prompt
from reheard.traces.translate.edit.base import EMPTY_REPLY, STALL, Edit

_ENDED_BY_THE_MODEL = (None, "stop", "tool_calls")
# Claude Code and Codex offer their tools when they ask for a summary, which may quote a call.
_ASKS_FOR_SUMMARY = re.compile(r"Respond with TEXT ONLY|CONTEXT CHECKPOINT COMPACTION")


def prepare() -> None:
    """Loads the dialects, so that no call waits for that. Raises InputError for a bad file."""
    markers.of_calls(())
    markers.of_fences(converts_dialects=True)


class ReplyRepairer:
    """Decides on the reply to one request."""

    def __init__(self, prompt: Prompt) -> None:
        self._prompt = prompt
        self._tools = text_calls.tools_by_name(prompt.tools)

    @cached_property
    def _markers(self) -> markers.Patterns:
        if self._prompt.tools:
            return markers.of_calls(tuple(self._tools))
        return markers.of_fences(converts_dialects=self._wants_fences)

    @cached_property
    def _wants_fences(self) -> bool:
        return fences.asks_for_fences(self._prompt.system)

    def hold_from(self, text: str, start: int) -> int:
        """Returns the first place, from `start` on, at which a growing text may yet be edited."""
        if any(marker.match(text, start, partial=True) for marker in self._markers):
            return start  # without searching all that is held, again for each new piece
        found = (marker.search(text, start, partial=True) for marker in self._markers)
        return min((match.start() for match in found if match), default=len(text))

    def edit(self, reply: Reply, model: str | None) -> Edit | None:
        """Returns what to change in a reply that has come to its end, if anything."""
        if self._is_left_alone(reply):
            return None
        model = model or self._prompt.model
        if reply.tool_calls:
            return repair_arguments(reply.tool_calls, self._tools)
        if self._prompt.tools:
            return text_calls.make_native(reply, model, self._tools)
        edit = None
        if self._wants_fences:
            edit = fences.from_dialect(reply.text, model, self._prompt.system)
        return edit or fences.make_well_formed(reply.text, model)

    def acts(self, reply: Reply, model: str | None) -> bool:
        """Tells whether a reply holds something for the tool to run, once it is repaired."""
        if not self._prompt.tools:
            return bool(builtin.parse(reply.text, model))
        return bool(reply.tool_calls or self.edit(reply, model))

    def idleness(self, reply: Reply, model: str | None) -> str | None:
        """Says how a reply leaves the work hanging, if it does: it is empty, or a stall."""
        if reply.tool_calls or self._is_left_alone(reply) or self.acts(reply, model):
            return None
        if not builtin.split_reasoning(reply.text)[0].strip():
            return EMPTY_REPLY
        could_act = bool(self._prompt.tools) or self._wants_fences
        return STALL if could_act and is_stall(reply.text) else None

    def _is_left_alone(self, reply: Reply) -> bool:
        asked = (part for last in self._prompt.messages[-1:] for part in last.parts)
        is_summary = any(it.type == "text" and _ASKS_FOR_SUMMARY.search(it.text) for it in asked)
        return is_summary or bool(reply.refusal) or reply.stop_reason not in _ENDED_BY_THE_MODEL
