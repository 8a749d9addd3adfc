"""What a schema is guessed from: the features' descriptions, and a sample of their rows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fr3ds.arrays import Array


class Described(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    names: tuple[str, ...] | None
    units: tuple[str, ...] | None = None  # stated, per column; "" is unknown
    frame: str | None = None

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    @property
    def is_integer(self) -> bool:
        return self.dtype.startswith(("int", "uint"))

    @property
    def is_numeric(self) -> bool:
        return self.is_float or self.is_integer or self.dtype == "bool"

    @property
    def is_row(self) -> bool:
        """Only a row of numbers has groups."""
        return self.is_numeric and len(self.shape) == 1

    @property
    def column_names(self) -> tuple[str, ...] | None:
        return self.names if self.names and (len(self.names),) == self.shape else None


@dataclass(frozen=True)
class Sample:
    """Stretches of consecutive rows, end to end."""

    fps: float
    values: Mapping[str, Array]  # (N, width) by feature; a feature may be absent
    bounds: Array  # (S + 1,) first row of each stretch, then N
    tasks: Collection[int] | None = None  # the task table's numbers, if it could be read

    def take(self, key: str, columns: Collection[int]) -> Array | None:
        """(N, columns) float64, with a column's median in place of what is not finite."""
        if key not in self.values or not len(self.values[key]):
            return None
        values = self.values[key][:, list(columns)].astype(np.float64)
        finite = np.abs(values) < 1e30
        for column in np.flatnonzero(~finite.all(axis=0)):
            sound = values[finite[:, column], column]
            values[~finite[:, column], column] = np.median(sound) if len(sound) else 0.0
        return values

    def rows_with_future(self, ticks: int) -> Array:
        """The numbers of the rows whose stretch goes on for `ticks` more."""
        ends = np.repeat(self.bounds[1:], np.diff(self.bounds))
        return np.flatnonzero(np.arange(self.bounds[-1]) + ticks < ends)
