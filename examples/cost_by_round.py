"""A table of your own: what a round costs as a run goes on.

python examples/cost_by_round.py runs/
"""

import sys

import polars as pl

from reheard.analysis import Bill
from reheard.traces import find_runs

calls = Bill(find_runs(*sys.argv[1:])).calls
print(
    calls.group_by("model", from_round=(pl.col("round") - 1) // 10 * 10 + 1)
    .agg(calls=pl.len(), mean_cost_usd=pl.col("cost_usd").mean())
    .sort("model", "from_round")
)
