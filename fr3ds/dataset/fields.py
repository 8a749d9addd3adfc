"""Episode fields: what the episode table holds besides the format's own columns, such as `success`."""

import base64
import datetime
import json
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

_OWN_COLUMNS = {"episode_index", "tasks", "length", "dataset_from_index", "dataset_to_index"}
_OWN_COLUMNS |= {"data/chunk_index", "data/file_index", "__index_level_0__"}
_OWN_PREFIXES = ("videos/", "stats/", "meta/episodes/")
_AS_JSON = {b"fr3ds": b"json"}  # marks a column of JSON text, for values that share no Arrow type
_MISFITS = (pa.ArrowException, OverflowError, TypeError, ValueError)


def is_field(name: str) -> bool:
    return name not in _OWN_COLUMNS and not name.startswith(_OWN_PREFIXES)


def fields_of(row: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _plain(value) for name, value in row.items() if value is not None and is_field(name)}


def stored_fields(table: pa.Table) -> list[dict[str, Any]]:
    """The fields of each row of a v3.0 episode table."""
    columns = {field.name: _values(table[field.name], field) for field in table.schema if is_field(field.name)}
    return [fields_of({name: values[row] for name, values in columns.items()}) for row in range(len(table))]


def field_types(examples: Sequence[Mapping[str, Any]]) -> list[pa.Field]:
    """A column for each field, of a type that holds every episode's value unchanged."""
    found = []
    for name, values in _by_name(examples).items():
        try:
            field = pa.field(name, pa.array(values).type)
            pq.write_table(pa.schema([field]).empty_table(), pa.BufferOutputStream())  # parquet has no empty struct
            fits = _holds(field, values)
        except _MISFITS:
            fits = False
        found.append(field if fits else pa.field(name, pa.string(), metadata=_AS_JSON))
    return found


def field_column(field: pa.Field, values: Sequence[Any]) -> pa.Array:
    """Values that the column cannot hold become null; `unwritable_fields` names them beforehand."""
    if _holds(field, values):
        return _column(field, values)
    return _column(field, [value if _holds(field, [value]) else None for value in values])


def unwritable_fields(earlier_root: Path, examples: Sequence[Mapping[str, Any]]) -> list[str]:
    """The fields that an append cannot keep, since lerobot needs all episode tables to share one schema."""
    first = min(earlier_root.glob("meta/episodes/*/*.parquet"), default=None)
    if first is None:
        return []
    columns = {field.name: field for field in pq.read_schema(first)}
    by_name = _by_name(examples)
    return [name for name, values in by_name.items() if name not in columns or not _holds(columns[name], values)]


def json_text(value: Any) -> str:
    """Bytes, which JSON lacks, are written in base 64."""
    return json.dumps(value, default=lambda odd: base64.b64encode(odd).decode() if isinstance(odd, bytes) else str(odd))


def _by_name(examples: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    values: dict[str, list[Any]] = {}
    for example in examples:
        for name, value in fields_of(example).items():
            values.setdefault(name, []).append(value)
    return values


def _column(field: pa.Field, values: Sequence[Any]) -> pa.Array:
    if field.metadata == _AS_JSON:
        return pa.array([None if value is None else json_text(value) for value in values], pa.string())
    if pa.types.is_temporal(field.type) or pa.types.is_decimal(field.type):  # these were read as text
        return pa.array(values, pa.string()).cast(field.type)
    return pa.array(values, field.type)


def _values(column: pa.Array | pa.ChunkedArray, field: pa.Field) -> list[Any]:
    values: list[Any] = column.to_pylist()
    if field.metadata == _AS_JSON:
        return [None if text is None else json.loads(text) for text in values]
    return values


def _holds(field: pa.Field, values: Sequence[Any]) -> bool:
    if field.metadata == _AS_JSON:
        return True
    try:
        restored = _plain(_column(field, values).to_pylist())
    except _MISFITS:
        return False
    if pa.types.is_floating(field.type):  # a float32 column may round
        return all(value is None or type(value) in (int, float) for value in values)
    return bool(restored == list(values)) or repr(restored) == repr(list(values))  # NaN equals nothing


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    return str(value) if isinstance(value, Decimal) else value
