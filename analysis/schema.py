"""The trace's schema in Polars' terms, taken from the types that write it."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from typing import Any

import polars as pl
from msgspec import Struct, inspect, to_builtins

from reheard.traces.schema.call import Call

_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_SCALARS: dict[type, Any] = {
    inspect.IntType: pl.Int64,
    inspect.FloatType: pl.Float64,
    inspect.BoolType: pl.Boolean,
    inspect.StrType: pl.String,
    inspect.LiteralType: pl.String,
    inspect.BytesType: pl.String,
    inspect.DateTimeType: pl.Datetime("us", "UTC"),
}


def schema_of(struct: type[Struct]) -> pl.Schema:
    return pl.Schema(
        {field.name: field.dtype for field in _dtype(inspect.type_info(struct)).fields}
    )


def _dtype(info: inspect.Type) -> Any:
    match info:
        case inspect.StructType():
            return pl.Struct({field.encode_name: _dtype(field.type) for field in info.fields})
        case inspect.UnionType():  # always with None, and any column may be null
            return next(_dtype(one) for one in info.types if not isinstance(one, inspect.NoneType))
        case inspect.VarTupleType():
            return pl.List(_dtype(info.item_type))
        case inspect.TupleType():
            return pl.List(_dtype(info.item_types[0]))
    return _SCALARS[type(info)]


def frame_of(structs: Sequence[Struct], schema: Mapping[str, Any]) -> pl.DataFrame:
    """Builds a frame column by column, which is four times as fast as by way of JSON."""
    return pl.DataFrame(
        {name: _column(list(map(attrgetter(name), structs)), schema[name]) for name in schema}
    )


def _column(values: list[Any], dtype: Any) -> pl.Series:
    if len(values) > 1 and values[0] == values[-1] and values.count(values[0]) == len(values):
        return _column(values[:1], dtype).new_from_index(0, len(values))
    if isinstance(dtype, pl.Datetime):  # Polars is slow to read these, and refuses mixed offsets
        return pl.Series([one and _microseconds(one) for one in values], dtype=pl.Int64).cast(dtype)
    if isinstance(dtype, pl.Struct):
        given = frame_of([one for one in values if one is not None], dtype.to_schema()).to_struct()
        is_given = pl.Series([one is not None for one in values], dtype=pl.Boolean)
        return given.gather(pl.select(pl.when(is_given).then(is_given.cum_sum() - 1)).to_series())
    if isinstance(dtype, pl.List):  # slow to build, and nearly always empty
        places = {one: place for place, one in enumerate(set(values))}
        distinct = pl.Series([list(to_builtins(one)) for one in places], dtype=dtype)
        return distinct.gather(_column(list(map(places.get, values)), pl.UInt32))
    return pl.Series(values, dtype=dtype, strict=False)


def _microseconds(moment: datetime) -> int:
    aware = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return (aware - _EPOCH) // _MICROSECOND


TRACE_SCHEMA = schema_of(Call)
"""For `polars.scan_ndjson(path, schema=TRACE_SCHEMA)`."""
