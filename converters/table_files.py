"""Open a table of any kind as named columns, which are read when they are used."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fr3ds.arrays import Array
from fr3ds.dataset.columns import to_numpy
from fr3ds.dataset.data_file import open_parquet
from fr3ds.episode import LeftOut
from fr3ds.errors import DataError, reading
from fr3ds.log import Sheet, Stream
from fr3ds.mapping.units import split_unit

SUFFIXES = (".csv", ".tsv", ".parquet", ".mat", ".npz")
PROSE_SUFFIXES = (".txt", ".dat", ".log")  # tables only if they look like it
MAX_BYTES = 2 * 2**30  # of a file, and of its numbers
MAX_COLUMNS = 4096


def is_table(path: Path) -> bool:
    if path.suffix.lower() in PROSE_SUFFIXES and path.is_file():
        from fr3ds.converters.table_text import looks_like_table  # pyarrow.compute is slow to import

        return looks_like_table(path)
    return path.suffix.lower() in SUFFIXES and path.is_file()


def read_table(path: Path, head_only: bool = False) -> Sheet:
    """With `head_only`, only the names of its streams count, so that text need not be read to its end."""
    _require_size(path, path.stat().st_size)
    with reading(path.name):
        if reader := {".parquet": _parquet, ".mat": _matlab, ".npz": _npz}.get(path.suffix.lower()):
            return _of_arrays(path, dict(reader(path)))
        from fr3ds.converters.table_text import read_text_table

        return read_text_table(path, head_only)


def _require_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise DataError(
            f"{path.name} holds over {MAX_BYTES >> 30} GiB, the limit for one table; split it into episodes"
        )


def _of_arrays(path: Path, arrays: Mapping[str, Array]) -> Sheet:
    """A matrix `q` gives the columns q_1, q_2 and so on, whichever way round it is stored."""
    squeezed = {name: array.squeeze() for name, array in arrays.items()}
    matrices = {name: a.reshape(len(a), -1) for name, a in squeezed.items() if a.ndim in (1, 2) and a.size}
    matrices = {name: matrix for name, matrix in matrices.items() if matrix.dtype.kind in "biuf"}
    if not matrices:
        raise DataError(f"{path.name} holds no array of numbers")
    rows = max(max(matrix.shape) for matrix in matrices.values())
    streams: list[Stream] = []
    for header, matrix in matrices.items():
        matrix = matrix.T if len(matrix) != rows and matrix.shape[1] > len(matrix) else matrix
        name, unit = split_unit(header)
        streams.append(Stream(name, partial(np.asarray, matrix, np.float64), matrix.shape[1], unit))
    if sum(stream.width for stream in streams) > MAX_COLUMNS:
        raise DataError(f"{path.name} has over {MAX_COLUMNS:,} columns, which is the limit")
    others = [LeftOut(name, "not a column of numbers") for name in arrays if name not in matrices]
    return Sheet(path.name, streams, left_out=others)


def _parquet(path: Path) -> Iterator[tuple[str, Array]]:
    file = open_parquet(path)
    _require_size(path, 8 * file.metadata.num_rows * file.metadata.num_columns)
    table = file.read()
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_timestamp(column.type) or pa.types.is_duration(column.type):
            yield f"{name} [{column.type.unit}]", column.cast(pa.int64()).to_numpy()
        elif "string" in str(column.type) and "time" in name.lower():
            from fr3ds.converters.table_text import text_to_seconds

            yield name, text_to_seconds(column, name)
        else:
            yield name, to_numpy(column, name) if "list" in str(column.type) else column.to_numpy()


def _npz(path: Path) -> Iterator[tuple[str, Array]]:
    with np.load(path, allow_pickle=False) as archive:
        _require_size(path, sum(member.file_size for member in archive.zip.infolist()))
        for name in archive:
            array = archive[name]
            yield from ((field, array[field]) for field in array.dtype.names) if array.dtype.names else [(name, array)]


def _matlab(path: Path) -> Iterator[tuple[str, Array]]:
    import h5py

    def flattened(prefix: str, struct: Any) -> Iterator[tuple[str, Array]]:
        for name, value in struct.items():
            if name.startswith(("__", "#")):  # MATLAB's bookkeeping
                continue
            if hasattr(value, "items"):
                yield from flattened(f"{prefix}{name}.", value)
            else:
                _require_size(path, getattr(value, "nbytes", 0))
                yield prefix + name, np.asarray(value, object if isinstance(value, list) else None)

    if h5py.is_hdf5(path):  # v7.3, which stores each matrix transposed
        with h5py.File(path, "r") as file:
            yield from ((name, array.T) for name, array in flattened("", file))
    else:
        from scipy.io import loadmat  # slow to import

        yield from flattened("", loadmat(path, simplify_cells=True))
