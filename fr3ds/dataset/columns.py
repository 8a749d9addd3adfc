"""Whole columns between NumPy and Arrow, in the form that Hugging Face `datasets` expects."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fr3ds.arrays import Array
from fr3ds.dataset.info import NUMERIC_DTYPES
from fr3ds.dataset.layout import INDEX_COLUMNS
from fr3ds.errors import DataError

Features = Mapping[str, Mapping[str, Any]]  # as in info.json
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def to_arrow(values: Array) -> pa.Array:
    """(T, *shape) -> T entries: scalars for shape (1,), fixed-size lists for (n,), else nested lists."""
    if values.shape[1:] == (1,):
        return pa.array(values[:, 0])
    if values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), values.shape[1])
    return nested_lists(values)


def nested_lists(values: Array) -> pa.Array:
    array = pa.array(values.ravel())
    for size in reversed(values.shape[1:]):
        array = pa.ListArray.from_arrays(np.arange(0, len(array) + 1, size, dtype=np.int32), array)
    return array


def to_numpy(column: pa.ChunkedArray, name: str) -> Array:
    """T entries -> (T, *shape); scalars become (T, 1)."""
    array = column.combine_chunks()
    shape = [len(array)]
    while True:
        if isinstance(array, pa.ExtensionArray):
            array = array.storage
        if array.null_count:
            raise DataError(f"column {name} has empty cells")
        if not isinstance(array.type, _LISTS):
            break
        if isinstance(array.type, pa.FixedSizeListType):
            shape.append(array.type.list_size)
        else:
            sizes = np.unique(np.diff(array.offsets.to_numpy()))
            if len(sizes) > 1:
                raise DataError(f"column {name} has rows of {sizes[0]} and of {sizes[-1]} values")
            shape.append(int(sizes[0]) if len(sizes) else 0)
        array = array.flatten()
    return array.to_numpy(zero_copy_only=False).reshape(shape if len(shape) > 1 else [*shape, 1])


def parquet_writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    return pq.ParquetWriter(path, schema, use_dictionary=False, write_statistics=list(INDEX_COLUMNS))


def huggingface_metadata(features: Features) -> dict[str, str]:
    """The parquet metadata from which `datasets` takes its column types. It infers those that are left out."""

    def describe(dtype: str, shape: list[int]) -> dict[str, Any]:
        value = {"dtype": dtype, "_type": "Value"}
        if list(shape) == [1]:
            return value
        if len(shape) == 1:
            return {"feature": value, "length": shape[0], "_type": "Sequence"}
        return {"shape": shape, "dtype": dtype, "_type": f"Array{len(shape)}D"}

    described = {
        key: describe(f["dtype"], f["shape"])
        for key, f in features.items()
        if f["dtype"] in NUMERIC_DTYPES or (f["dtype"] in ("string", "binary") and len(f["shape"]) == 1)
    }
    return {"huggingface": json.dumps({"info": {"features": described}})}
