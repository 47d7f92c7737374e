"""A run on disk: its calls, how they are read from each wire, and how they are stored."""

from reheard.common.errors import ReheardError, TraceError
from reheard.traces.schema.call import Call, CallError, CallReply, CallStats, Reply, ToolCall, Usage
from reheard.traces.schema.messages import Message, Part, Prompt, Tool
from reheard.traces.schema.summary import Summary
from reheard.traces.store.find import find_runs, open_run
from reheard.traces.store.run import Run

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
