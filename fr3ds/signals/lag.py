"""By how much one signal trails another."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from fr3ds.episode import Array

MAX_ROWS = 20_000


def lowest_point(errors: Array) -> float:
    """Where a sampled curve is lowest: between samples, unless it is exactly zero at one."""
    best = int(errors.argmin())
    if best in (0, len(errors) - 1) or errors[best] <= 1e-6 * errors[best + 1]:
        return float(best)
    before, here, after = errors[best - 1 : best + 2]
    return best + float(0.5 * (before - after) / (before - 2 * here + after))


def lag_between(leading: Sequence[Array], trailing: Sequence[Array], most: int) -> float:
    """The shift in ticks, within +-`most`, that best lays episodes of (T, J) on each other."""
    most = min(most, max(map(len, leading)) // 4)
    starts = np.cumsum([0, *map(len, leading)])
    rows = np.concatenate([np.arange(start + most, stop - most) for start, stop in pairwise(starts)])
    rows = rows[:: len(rows) // MAX_ROWS + 1]
    first, second = np.concatenate(leading)[rows], np.concatenate(trailing)
    errors = [(first - second[rows + shift]).var(axis=0).sum() for shift in range(-most, most + 1)]
    return lowest_point(np.array(errors)) - most
