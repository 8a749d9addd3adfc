"""By how much one signal trails another."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fr3ds.arrays import Array
from fr3ds.signals.motion import Columns, Motion

MAX_ROWS = 20_000
MAX_LAG_S, MAX_LAG_TICKS = 2.0, 120
STEP_S = 0.2
SAMPLE_ROWS, SAMPLE_EPISODES = 6000, 100


class Trailing(NamedTuple):
    """How each of P measured columns trails its target. All are (P,)."""

    lag_ticks: Array  # target[t] best matches state[t + lag]
    offset: Array  # median of target - state at that lag
    spread: Array  # standard deviation of the state; 0 if the target never changes
    travel: Array  # standard deviation within episodes, of whichever of the two moves less
    asked: Array  # the same of the target alone
    unexplained: Array  # share of the variance by which they still differ


def trailing_of(motion: Motion, action: Columns, sent: Sequence[int], measured: Sequence[int]) -> Trailing:
    """Compare these columns of an action and of the state, on a sample of the rows.

    The lag lines up their steps over STEP_S. On positions, friction and sag under gravity would pass for delay.
    """
    frames = int(np.quantile(np.diff(motion.bounds), 0.9))
    most = int(min(MAX_LAG_S * motion.fps, 0.4 * frames, MAX_LAG_TICKS))
    step = min(max(round(STEP_S * motion.fps), 1), frames // 4 or frames // 2)
    rows = _sample_rows(motion, step)
    episodes = np.searchsorted(motion.bounds, rows, "right")
    last = motion.bounds[episodes] - 1
    ahead = np.minimum(rows[:, None] + np.arange(most + step + 1), last[:, None])  # (rows, lags + step)
    inside = (rows[:, None] + np.arange(step, most + step + 1) <= last[:, None]).astype(np.float64)  # (rows, lags)
    facts = []
    for column, partner in zip(sent, measured, strict=True):
        targets, later = (action.values[at, column].astype(np.float64) for at in (rows, rows + step))
        states = np.ascontiguousarray(motion.state.values[:, partner]).take(ahead).astype(np.float64)
        lag = _best_lag(later - targets, states[:, step:] - states[:, : most + 1], inside)
        kept = inside[:, round(lag)] > 0
        target, state = targets[kept], states[kept, round(lag)]
        series = np.stack([target, state, target - state], axis=1)
        # An offset may differ between episodes, and an arm may move only between them.
        within, overall = _variance_within(series, episodes[kept]), series.var(axis=0)
        misfit = min(variance[2] / max(*variance[:2], 1e-30) for variance in (within, overall))
        spread = np.sqrt(overall[1]) if np.ptp(target) > 0 else 0.0
        facts.append((lag, np.median(target - state), spread, np.sqrt(within[:2].min()), np.sqrt(within[0]), misfit))
    return Trailing(*np.array(facts).reshape(-1, len(Trailing._fields)).T)


def _best_lag(sent: Array, measured: Array, inside: Array) -> float:
    """(N,) steps of a target, and (N, lags) later steps of the state, of which those `inside` their episode count."""
    measured = measured * inside
    energy = np.square(sent) @ inside + np.einsum("ij,ij->j", measured, measured)
    errors = np.where(energy > 0, 1 - 2 * (sent @ measured) / np.maximum(energy, 1e-300), 1)
    return lowest_point(_first_valley(errors.clip(0)))


def _sample_rows(motion: Motion, ticks: int) -> Array:
    """Rows, in order, whose episode goes on for `ticks` more."""
    long = np.flatnonzero(np.diff(motion.bounds) > ticks)
    long = long[:: -(-len(long) // SAMPLE_EPISODES)]
    rows = np.concatenate([np.arange(motion.bounds[n], motion.bounds[n + 1] - ticks) for n in long])
    if len(rows) > SAMPLE_ROWS:
        rows = np.sort(np.random.default_rng(0).choice(rows, SAMPLE_ROWS, replace=False))
    return rows


def _variance_within(values: Array, episodes: Array) -> Array:
    """(N, C) -> (C,) variance about each episode's own mean."""
    starts = np.flatnonzero(np.diff(episodes, prepend=-1))
    counts = np.diff(starts, append=len(episodes))
    sums = np.add.reduceat(values, starts, axis=0)
    squares = np.einsum("ij,ij->j", values, values) - (sums * sums / counts[:, None]).sum(axis=0)
    variance: Array = squares.clip(0) / len(values)
    return variance


def _first_valley(errors: Array) -> Array:
    """Motion that repeats fits again a period later, so end the curve after the first valley that is near the lowest."""
    near = errors <= errors.min() + 0.01 * np.ptp(errors)
    first = int(near.argmax())
    beyond = np.flatnonzero(~near[first:])
    return errors[: first + beyond[0] + 1] if len(beyond) and errors.min() > 1e-9 else errors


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
