"""Calls as Polars frames, with their prices, and the tables made from them."""

from reheard.analysis.costs import Bill, Spend
from reheard.analysis.frames import calls_frame, runs_frame
from reheard.analysis.schema import TRACE_SCHEMA

__all__ = ["TRACE_SCHEMA", "Bill", "Spend", "calls_frame", "runs_frame"]
