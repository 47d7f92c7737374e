"""Calls as Polars frames, with their prices, and the tables made from them."""

from reheard.analysis.bill import Bill, Spend
from reheard.analysis.compare import compare
from reheard.analysis.frames import calls_frame, runs_frame
from reheard.analysis.prices.own import load_prices
from reheard.analysis.schema import TRACE_SCHEMA
from reheard.analysis.what_if import WhatIf

__all__ = [
    "TRACE_SCHEMA",
    "Bill",
    "Spend",
    "WhatIf",
    "calls_frame",
    "compare",
    "load_prices",
    "runs_frame",
]
