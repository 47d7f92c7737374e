"""Parsers, and what changing one does to past runs."""

from reheard.replay.actions import Action, Code, ToolUse
from reheard.replay.builtin import parse
from reheard.replay.stall import is_stall

__all__ = ["Action", "Code", "ToolUse", "is_stall", "parse"]
