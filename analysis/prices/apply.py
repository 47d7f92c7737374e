"""Puts dollars on a frame of calls."""

from collections.abc import Sequence
from datetime import UTC, datetime, time
from typing import Any

import polars as pl

from reheard.analysis.prices.listed import UNITS, Offer, rate_rows
from reheard.analysis.prices.own import OwnPrice
from reheard.traces.providers import FREE_MODEL_PATTERN

_OFFER = ["provider", "url", "model", "service_tier", "speed", "day"]
_SEARCHES = ["web_searches", "file_searches"]
_PASS_COUNTS = ["input", "cache_read", "cache_write", "output", "cache_write_1h"]
_CALL_COUNTS = ["input_audio", "output_audio", "output_image", "reasoning", *_SEARCHES]
_TIME = pl.Datetime("us", "UTC")
_RATES: dict[str, Any] = (
    {"offer": pl.UInt32, "since": _TIME, "until": _TIME, "above": pl.Int64, "up_to": pl.Int64}
    | {"price_list": pl.String}
    | {f"{unit}_rate": pl.Float64 for unit in UNITS}
)
# The lists leave this out. OpenAI charges it for models released since 5 March 2026, and Vertex for
# Claude from 4.5 on.
_REGIONAL_UPLIFT = 0.1
_ON_REGIONAL_OPENAI = pl.col("url").str.contains(r"^https://\w+\.api\.openai\.com") & pl.col(
    "model"
).str.contains(r"^gpt-(?:5\.[4-9]|[6-9])")
_ON_REGIONAL_VERTEX = pl.col("url").str.contains(
    r"^https://(?:[\w-]+-aiplatform|aiplatform\.\w+\.rep)\.googleapis\.com"
) & pl.col("model").str.contains(r"^claude-[a-z]+-(?:4[-.][5-9]\b|[5-9]\b)")
_IS_REGIONAL = (pl.col("region") == "us") | _ON_REGIONAL_OPENAI | _ON_REGIONAL_VERTEX
# Bedrock's price follows the inference profile that was asked for, which its reply does not name.
_PRICED_MODEL = (
    pl.when(pl.col("requested_model").str.contains(r"(?:^|/)global\.anthropic\."))
    .then(pl.col("requested_model").str.extract(r"(global\.anthropic\..*)"))
    .otherwise("model")
)


def with_costs(calls: pl.DataFrame, own: Sequence[OwnPrice] = ()) -> pl.DataFrame:
    """Adds `cost_usd`, null where it is unknown, and `priced_by`, which says where it came from."""
    calls = calls.with_row_index("row")
    reported = pl.col("usage").struct.field("cost_usd")
    asked = pl.when(pl.col("source") != "bridged").then("requested_model")
    is_free = pl.col("model").str.contains(FREE_MODEL_PATTERN) | asked.str.contains(
        FREE_MODEL_PATTERN
    )
    # A request that was refused, or never arrived, is not billed.
    kind = pl.col("error").struct.field("kind")
    is_unbilled = pl.col("usage").is_null() & kind.is_in(["http", "unreachable"])
    has_unmetered = pl.col("usage").struct.field("unmetered").list.len() > 0
    priced_by = (
        pl.when(pl.col("source") == "replayed")
        .then(pl.lit("replayed"))
        .when(reported.is_not_null())
        .then(pl.lit("provider"))
        .when(is_unbilled)
        .then(pl.lit("not billed"))
        .when(is_free & pl.col("price_list").ne_missing("yours"))
        .then(pl.lit("free"))
        .when(pl.col("listed").is_not_null() & (pl.col("lacks_a_rate") | has_unmetered))
        .then(pl.lit("in part"))
        .when(pl.col("listed").is_not_null())
        .then("price_list")
    )
    cost = (
        pl.when(pl.col("priced_by").is_in(["replayed", "free"]))
        .then(0.0)
        .otherwise(pl.coalesce(reported, "listed"))
    )
    return (
        calls.join(_list_prices(calls, own), on="row", how="left", maintain_order="left")
        .with_columns(priced_by=priced_by)
        .with_columns(cost_usd=cost)
        .drop("row", "listed", "price_list", "lacks_a_rate")
    )


def _list_prices(calls: pl.DataFrame, own: Sequence[OwnPrice]) -> pl.DataFrame:
    passes = _passes(calls)
    offers = passes.select(_OFFER).unique().with_row_index("offer")
    rows = [
        {"offer": index, **rates}
        for index, *terms in offers.iter_rows()
        for rates in rate_rows(Offer(*terms), own)
    ]
    prompt = pl.sum_horizontal("input", "cache_read", "cache_write")
    counts = {unit: pl.col(unit) for unit in UNITS} | {
        "input": pl.col("input") - pl.col("input_audio"),
        "cache_write": pl.col("cache_write") - pl.col("cache_write_1h"),
        "output": pl.col("output") - pl.sum_horizontal("output_audio", "output_image", "reasoning"),
    }
    dollars = pl.sum_horizontal(count * pl.col(f"{unit}_rate") for unit, count in counts.items())
    is_listed = pl.col("price_list") != "yours"
    by_the_token = dollars - pl.sum_horizontal(pl.col(n) * pl.col(f"{n}_rate") for n in _SEARCHES)
    lacks_a_rate = ((pl.col(n) > 0) & pl.col(f"{n}_rate").is_null() for n in _SEARCHES)
    dollars += pl.when(is_listed & _IS_REGIONAL).then(by_the_token * _REGIONAL_UPLIFT).otherwise(0)
    return (
        passes.lazy()
        .join(offers.lazy(), on=_OFFER, nulls_equal=True)
        .join(pl.LazyFrame(rows, schema=_RATES), on="offer")
        .filter(
            pl.col("at").is_between("since", "until", closed="left"),
            prompt.is_between("above", "up_to", closed="right"),
            ~is_listed | (pl.col("cache_write_12h") == 0),  # the lists have no such rate
        )
        .group_by("row")
        .agg(
            # One pass without a price leaves the whole call without one.
            listed=pl.when(pl.len() == pl.col("passes").first()).then(
                dollars.filter(~pl.col("waived")).sum()
            ),
            price_list=pl.col("price_list").first(),
            lacks_a_rate=pl.any_horizontal(lacks_a_rate).any(),
        )
        .collect()
    )


def _passes(calls: pl.DataFrame) -> pl.DataFrame:
    """Returns a row for each billed pass. What is counted by the call goes on its first."""
    usage = pl.col("usage").struct
    today = datetime.combine(datetime.now(UTC), time(12), UTC)  # at no off-peak rate
    at = pl.col("started").fill_null(today)
    whole = calls.filter(pl.col("usage").is_not_null(), pl.col("model").is_not_null()).select(
        "row",
        "provider",
        pl.when(pl.col("source") == "bridged")
        .then("model")
        .otherwise(_PRICED_MODEL)
        .alias("model"),
        # Enough of the URL to tell price lists apart.
        pl.col("url").str.extract(r"^([^/]*//(?:[^/?]*/?){1,7})"),
        usage.field(
            "service_tier", "speed", "region", "cache_write_12h", *_PASS_COUNTS, *_CALL_COUNTS
        ),
        at=at,
        day=at.dt.date(),
        each=usage.field("passes"),
        passes=usage.field("passes").list.len().clip(lower_bound=1),
        requests=pl.lit(1, pl.Int64),
        waived=False,
    )
    each = pl.col("each").struct
    several = (
        whole.filter(pl.col("each").list.len() > 0)
        .explode("each")
        .with_columns(
            each.field(*_PASS_COUNTS, "waived"),
            pl.col(*_CALL_COUNTS, "requests") * pl.col("row").is_first_distinct(),
            model=pl.coalesce(each.field("model"), "model"),
        )
    )
    return pl.concat(
        [whole.filter(pl.col("each").list.len() == 0).drop("each"), several.drop("each")]
    )
