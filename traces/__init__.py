"""A run on disk: its calls, how they are read from each wire, and how they are stored."""

from reheard.traces.call import Call, CallError, CallReply, CallStats, Reply, ToolCall, Usage
from reheard.traces.errors import ReheardError, TraceError
from reheard.traces.messages import Message, Part, Prompt, Tool
from reheard.traces.run import Run
from reheard.traces.store import find_runs, open_run
from reheard.traces.summary import Summary

__all__ = [
    "Call",
    "CallError",
    "CallReply",
    "CallStats",
    "Message",
    "Part",
    "Prompt",
    "ReheardError",
    "Reply",
    "Run",
    "Summary",
    "Tool",
    "ToolCall",
    "TraceError",
    "Usage",
    "find_runs",
    "open_run",
]
