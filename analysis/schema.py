"""The trace's schema in Polars' terms, taken from the types that write it."""

from typing import Any

import polars as pl
from msgspec import Struct, inspect

from reheard.traces.call import Call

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


TRACE_SCHEMA = schema_of(Call)
"""For `polars.scan_ndjson(path, schema=TRACE_SCHEMA)`."""
