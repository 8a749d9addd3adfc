"""Read episodes out of a parquet data file, a bounded block of row groups at a time."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fr3ds.arrays import Array
from fr3ds.dataset.columns import to_numpy
from fr3ds.dataset.damage import describe_damage, require_file
from fr3ds.errors import DataError, reading
from fr3ds.source import file_stamp

BLOCK_BYTES = 8 * 2**20


def open_parquet(path: Path) -> pq.ParquetFile:
    """Open a parquet file, or say what is there instead."""
    require_file(path)
    try:
        return pq.ParquetFile(path, pre_buffer=False)  # it would keep the last column read in memory
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DataError(f"{path} {describe_damage(path)}") from error


class DataFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = open_parquet(path)
        self._block: tuple[tuple[object, ...], pa.Table] | None = None
        with reading(str(path)):
            self.keys: list[str] = self._file.schema_arrow.names
            episodes = self.whole("episode_index")
            groups = [self._file.metadata.row_group(group) for group in range(self._file.num_row_groups)]
        self.row_count = len(episodes)
        self._group_starts = np.cumsum([0, *(group.num_rows for group in groups)])
        self._block_of_group = np.cumsum([group.total_byte_size for group in groups]) // BLOCK_BYTES
        starts = np.flatnonzero(np.diff(episodes[:, 0], prepend=np.nan)).tolist()
        self.runs: dict[int, list[range]] = {}  # each episode's rows
        for start, stop in zip(starts, [*starts[1:], len(episodes)], strict=False):
            self.runs.setdefault(int(episodes[start, 0]), []).append(range(start, stop))

    @property
    def blocks(self) -> list[range]:
        """All rows, in stretches that are read at once."""
        edges = self._group_starts[np.flatnonzero(np.diff(self._block_of_group, prepend=-1, append=-1))]
        return [range(start, stop) for start, stop in pairwise(edges.tolist()) if stop > start]

    def whole(self, key: str) -> Array:
        """(rows, *shape)."""
        return to_numpy(self._read(range(self._file.num_row_groups), [key])[0], f"{key} in {self.path}")

    def rows_of(self, episode: int) -> range:
        runs = self.runs.get(episode, [])
        if len(runs) != 1:
            found = f"has episode {episode} in {len(runs)} places" if runs else f"has no rows of episode {episode}"
            raise DataError(f"{self.path} {found}")
        return runs[0]

    def table(self, rows: range, keys: Sequence[str]) -> pa.Table:
        first, last = np.searchsorted(self._group_starts, [rows[0], rows[-1]], side="right") - 1
        blocks = self._block_of_group
        groups = range(np.searchsorted(blocks, blocks[first]), np.searchsorted(blocks, blocks[last], "right"))
        block = self._block
        if block is None or block[0] != (groups, *keys):
            self._block = block = ((groups, *keys), self._read(groups, keys))
        return block[1].slice(rows.start - int(self._group_starts[groups[0]]), len(rows))

    def arrays(self, rows: range, keys: Sequence[str]) -> dict[str, Array]:
        """(len(rows), *shape) for each key."""
        table = self.table(rows, keys)
        with reading(str(self.path)):
            return {key: to_numpy(table[key], key) for key in keys}

    def _read(self, groups: range, keys: Sequence[str]) -> pa.Table:
        if missing := [key for key in keys if key not in self.keys]:
            raise DataError(f"{self.path} has no column {', '.join(missing)}")
        with reading(str(self.path)):
            return self._file.read_row_groups(list(groups), list(keys), use_threads=False).select(list(keys))


def data_file(path: Path) -> DataFile:
    """The file, kept open while its episodes are read in turn."""
    return _data_file(path, file_stamp(path) if path.is_file() else "")


@lru_cache(maxsize=1)
def _data_file(path: Path, stamp: str) -> DataFile:
    return DataFile(path)
