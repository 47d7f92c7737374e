"""Calls as Polars frames, with their prices, and the tables made from them.

Each name is imported on first use, since a budget and the workers that price calls need no Polars.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reheard.analysis.bill import Bill, Spend
    from reheard.analysis.comparison import compare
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

_MODULES = {
    "TRACE_SCHEMA": "schema",
    "Bill": "bill",
    "Spend": "bill",
    "WhatIf": "what_if",
    "calls_frame": "frames",
    "compare": "comparison",
    "load_prices": "prices.own",
    "runs_frame": "frames",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
