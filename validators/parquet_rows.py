"""Read a data file's columns in batches of bounded size."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fr3ds.arrays import Array
from fr3ds.dataset.columns import to_numpy
from fr3ds.dataset.data_file import open_parquet
from fr3ds.dataset.info import Feature
from fr3ds.dataset.read import check_shape
from fr3ds.errors import DataError, UsageError, reading

BATCH_VALUES = 2**20
MAX_COLUMN_BYTES = 8 * 2**30


@dataclass(frozen=True)
class ScannedFile:
    path: Path
    parquet: pq.ParquetFile
    rows: slice  # its place among all rows


def read_through(path: Path, keys: list[str] | None = None) -> None:
    with reading(str(path)):
        parquet = open_parquet(path)
        rows = 0
        for batch in parquet.iter_batches(columns=keys, use_threads=False):
            batch.validate(full=True)
            rows += len(batch)
        if rows != parquet.metadata.num_rows:
            raise DataError(f"{path} holds fewer rows than its footer says")


def allocate(rows: int, feature: Feature) -> Array:
    width = int(np.prod(feature.shape))
    if rows * width * np.dtype(feature.dtype).itemsize > MAX_COLUMN_BYTES:
        raise UsageError(f"{feature.key} takes over {MAX_COLUMN_BYTES >> 30} GiB, which is the limit for one feature.")
    return np.zeros((rows, width), feature.dtype, order="F")


def batches(file: ScannedFile, feature: Feature) -> Iterator[Array]:
    if feature.key not in file.parquet.schema_arrow.names:
        raise DataError(f"{file.path} has no column {feature.key}")
    size = max(1, BATCH_VALUES // int(np.prod(feature.shape)))
    with reading(f"{feature.key} in {file.path}"):
        for batch in file.parquet.iter_batches(size, columns=[feature.key], use_threads=False):
            values = to_numpy(pa.chunked_array([batch[feature.key]]), f"{feature.key} in {file.path}")
            check_shape(values, feature, file.path)
            yield values
