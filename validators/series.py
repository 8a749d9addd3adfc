"""Some features of the episodes in which they are sound, so that damage elsewhere blinds no check."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fr3ds.arrays import Array
from fr3ds.schema.groups import Group
from fr3ds.validators.findings import Frames


@dataclass(frozen=True)
class Moments:
    """Of a feature over all rows, each (D,) float64."""

    min: Array
    max: Array
    mean: Array
    std: Array


@dataclass(frozen=True)
class Series:
    values: Mapping[str, Array]  # by feature: (N, D), finite and column-major
    moments: Mapping[str, Moments]
    bounds: Array  # (E + 1,) first row of each episode, then N
    episodes: Array  # (E,) their numbers

    @property
    def starts(self) -> Array:
        return self.bounds[:-1]

    @property
    def lengths(self) -> Array:
        return np.diff(self.bounds)

    @cached_property
    def has_previous(self) -> Array:
        """(N,) bool: the rows that are not an episode's first."""
        mask = np.ones(self.bounds[-1], bool)
        mask[self.starts] = False
        return mask

    def columns(self, group: Group) -> Iterator[Array]:
        """(N,) for each of the group's columns."""
        return (self.values[group.feature][:, column] for column in group.columns)

    def take(self, group: Group, rows: Array) -> Array:
        """(len(rows), the group's columns)."""
        return np.column_stack([column[rows] for column in self.columns(group)])

    def extremes(self, values: Array) -> tuple[Array, Array]:
        """(N,) -> the (E,) least and greatest of each episode."""
        return np.minimum.reduceat(values, self.starts), np.maximum.reduceat(values, self.starts)

    def frames(self, mask: Array) -> list[Frames]:
        """The frames that an (N,) mask marks."""
        return frames_of(mask, self.bounds, self.episodes.tolist())


def frames_of(mask: Array, bounds: Array, episodes: list[int]) -> list[Frames]:
    rows = np.flatnonzero(mask)
    runs, firsts, counts = np.unique(np.searchsorted(bounds, rows, "right") - 1, return_index=True, return_counts=True)
    return [
        Frames(episodes[run], int(rows[first] - bounds[run]), int(rows[first + count - 1] - bounds[run]), int(count))
        for run, first, count in zip(runs, firsts, counts, strict=True)
    ]


def non_finite_rows(values: Array) -> Array:
    mask = np.zeros(len(values), dtype=bool)
    for column in values.T:
        mask |= ~np.isfinite(column)
    return mask


def moments_of(values: Array) -> Moments | None:
    """Of (N, D) column-major values. None unless all are finite."""
    table = np.array([_of_column(column) for column in values.T])
    return Moments(*table.T) if np.isfinite(table).all() else None


def _of_column(column: Array) -> tuple[float, float, float, float]:
    centred = column.astype(np.float64)
    low, high, mean = float(column.min()), float(column.max()), centred.mean()
    centred -= mean
    return low, high, mean, np.sqrt(np.einsum("i,i->", centred, centred) / len(column))
