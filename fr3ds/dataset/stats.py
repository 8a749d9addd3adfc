"""Exact statistics, in memory that does not grow with the dataset's width."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np

from fr3ds.arrays import Array
from fr3ds.dataset.info import NUMERIC_DTYPES

QUANTILES = {"q01": 0.01, "q10": 0.10, "q50": 0.50, "q90": 0.90, "q99": 0.99}
STATISTICS = ("min", "max", "mean", "std", *QUANTILES)
_LEVELS = np.array(list(QUANTILES.values()))


def summarise(rows: Array) -> Array:
    """(D, N) values -> (len(STATISTICS), D) float64. Quantiles interpolate, as NumPy's do."""
    ordered = np.sort(rows, axis=1)
    position = _LEVELS * (rows.shape[1] - 1)
    below = ordered[:, np.floor(position).astype(int)].astype(np.float64)
    quantiles = below + (ordered[:, np.ceil(position).astype(int)] - below) * (position % 1)
    mean, std = ordered.mean(axis=1, dtype=np.float64), ordered.std(axis=1, dtype=np.float64)
    return np.vstack([ordered[:, 0], ordered[:, -1], mean, std, quantiles.T])


def summarise_histogram(counts: Array) -> Array:
    """(C, levels) pixel counts -> (len(STATISTICS), C, 1, 1): 0..1 for RGB, millimetres for depth."""
    levels = np.arange(counts.shape[1]) / (255 if len(counts) == 3 else 1)
    channels = []
    for channel in counts:
        present, share = levels[channel > 0], channel[channel > 0] / channel.sum()
        mean = share @ present
        quantiles = present[np.searchsorted(np.cumsum(share), _LEVELS)]
        channels.append([present[0], present[-1], mean, np.sqrt(share @ (present - mean) ** 2), *quantiles])
    return np.array(channels).T[:, :, None, None]


def stats_entry(summary: Array, frames: int) -> dict[str, Any]:
    """A feature's (len(STATISTICS), *shape) summary as JSON holds it."""
    return {**dict(zip(STATISTICS, summary.tolist(), strict=True)), "count": [frames]}


def pool(episodes: Sequence[Mapping[str, Any]]) -> dict[str, Array]:
    """The overall min, max, mean and std of a feature, from each episode's and its count."""
    low, high, means, stds = (np.array([e[name] for e in episodes], float) for name in STATISTICS[:4])
    counts = np.array([e["count"] for e in episodes], float).ravel()
    mean = np.average(means, axis=0, weights=counts)
    std = np.sqrt(np.average(stds**2 + (means - mean) ** 2, axis=0, weights=counts))
    return {"min": low.min(axis=0), "max": high.max(axis=0), "mean": mean, "std": std}


class Spool:
    """Collects a dataset's columns in a file, then gives them back one whole dimension at a time."""

    BLOCK_BYTES = 16 * 2**20

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._pending: list[Array] = []
        self._pending_bytes = 0
        self._blocks: list[tuple[int, int]] = []  # offset in the file, frames
        self._dimensions = 0

    def add(self, rows: Array) -> None:
        """Append (D, T) float64."""
        self._dimensions = len(rows)
        self._pending.append(rows)
        self._pending_bytes += rows.nbytes
        if self._pending_bytes >= self.BLOCK_BYTES:
            self._blocks.append((self._file.tell(), sum(rows.shape[1] for rows in self._pending)))
            for dimension in range(self._dimensions):
                self._file.write(np.concatenate([rows[dimension] for rows in self._pending]).data)
            self._pending, self._pending_bytes = [], 0

    def summarise(self) -> Array:
        """(len(STATISTICS), D) over everything added."""
        whole = (np.concatenate(list(self._pieces(dimension))) for dimension in range(self._dimensions))
        return np.hstack([summarise(values[None]) for values in whole])

    def _pieces(self, dimension: int) -> Iterator[Array]:
        for offset, frames in self._blocks:
            self._file.seek(offset + 8 * frames * dimension)
            yield np.frombuffer(self._file.read(8 * frames))
        yield from (rows[dimension] for rows in self._pending)


class Tally:
    """Statistics by feature, each (len(STATISTICS), *shape): per episode as they pass, overall at the end."""

    def __init__(
        self, features: Mapping[str, Mapping[str, Any]], spool: Spool, histograms: Mapping[str, Array]
    ) -> None:
        self._shapes = {key: f["shape"] for key, f in features.items() if f["dtype"] in NUMERIC_DTYPES}
        self._spool = spool
        self.histograms = dict(histograms)

    def collect(self, columns: Mapping[str, Array]) -> Array:
        """Count (T, *shape) columns in the overall statistics. Returns them as (D, T)."""
        flat = [columns[key].reshape(len(columns[key]), -1).T for key in self._shapes]
        rows = np.ascontiguousarray(np.concatenate(flat, dtype=np.float64))
        self._spool.add(rows)
        return rows

    def add(self, columns: Mapping[str, Array], histograms: Mapping[str, Array]) -> dict[str, Array]:
        self.histograms = {key: self.histograms.get(key, 0) + counts for key, counts in histograms.items()}
        return self._by_feature(summarise(self.collect(columns)), histograms)

    def overall(self) -> dict[str, Array]:
        return self._by_feature(self._spool.summarise(), self.histograms)

    def _by_feature(self, summary: Array, histograms: Mapping[str, Array]) -> dict[str, Array]:
        stats, start = {}, 0
        for key, shape in self._shapes.items():
            stop = start + math.prod(shape)
            stats[key], start = summary[:, start:stop].reshape(-1, *shape), stop
        return stats | {key: summarise_histogram(counts) for key, counts in histograms.items()}
