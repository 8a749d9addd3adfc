"""By how much one signal trails another."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fr3ds.arrays import Array
from fr3ds.signals.motion import Columns, Motion

MAX_ROWS = 20_000
MAX_LAG_S, MAX_LAG_TICKS = 2.0, 120
VELOCITY_S = 0.05  # before and after a row, over which its direction of motion is taken
MOVING = 0.1  # of a joint's RMS speed; what is slower may be stuck
MAX_FRICTION = 0.25  # of a joint's standard deviation; a larger lead, as of a gripper that snaps, is lag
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

    The lag lines up their positions. Friction, which holds a moving joint a constant distance behind
    its target and would pass for delay, is fitted beside it, and so is an offset for each episode.
    """
    frames = int(np.quantile(np.diff(motion.bounds), 0.9))
    most = int(min(MAX_LAG_S * motion.fps, 0.4 * frames, MAX_LAG_TICKS))
    reach = max(round(VELOCITY_S * motion.fps), 1)
    rows = _sample_rows(motion)
    episodes = np.searchsorted(motion.bounds, rows, "right")
    first, last = motion.bounds[episodes - 1], motion.bounds[episodes] - 1
    before, after = np.maximum(rows - reach, first), np.minimum(rows + reach, last)
    behind = np.maximum(rows[:, None] - np.arange(most + 1), first[:, None])  # (rows, lags)
    inside = (rows[:, None] - np.arange(most + 1) >= first[:, None]).astype(np.float64)
    facts = []
    for column, partner in zip(sent, measured, strict=True):
        targets = np.ascontiguousarray(action.values[:, column])
        earlier, states, later = (motion.state.values[at, partner].astype(np.float64) for at in (before, rows, after))
        speeds = np.abs(later - earlier)
        directions = np.sign(later - earlier) * (speeds > MOVING * np.sqrt(np.mean(speeds * speeds)))
        leads = targets.take(behind) - states[:, None]
        lag = _best_lag(leads, inside, directions, episodes, MAX_FRICTION * states.std())
        kept = inside[:, round(lag)] > 0
        target, state = targets[behind[kept, round(lag)]].astype(np.float64), states[kept]
        series = np.stack([target, state, target - state], axis=1)
        # An offset may differ between episodes, and an arm may move only between them.
        within, overall = _variance_within(series, episodes[kept]), series.var(axis=0)
        misfit = min(variance[2] / max(*variance[:2], 1e-30) for variance in (within, overall))
        spread = np.sqrt(overall[1]) if np.ptp(target) > 0 else 0.0
        facts.append((lag, np.median(target - state), spread, np.sqrt(within[:2].min()), np.sqrt(within[0]), misfit))
    return Trailing(*np.array(facts).reshape(-1, len(Trailing._fields)).T)


def _best_lag(leads: Array, inside: Array, directions: Array, episodes: Array, most_friction: float) -> float:
    """`leads` is (N, lags) target[t - lag] - state[t], of which those `inside` their episode count; the rest are (N,).

    At each lag, least squares fit an episode's constant plus friction * direction. The lag that leaves least wins.
    """
    leads *= inside
    starts = np.flatnonzero(np.diff(episodes, prepend=-1))
    spans = [slice(start, stop) for start, stop in pairwise([*starts, len(episodes)])]
    basis = np.stack([np.ones_like(directions), directions, np.abs(directions)])  # (3, N)
    counts, turns, moves = np.stack([basis[:, span] @ inside[span] for span in spans], axis=1)  # each (episodes, lags)
    sums, pushes = np.stack([basis[:2, span] @ leads[span] for span in spans], axis=1)
    shares, rows = 1 / np.maximum(counts, 1), counts.sum(axis=0)
    lead_squares = np.einsum("ij,ij->j", leads, leads) - (sums * sums * shares).sum(axis=0)
    direction_squares = (moves - turns * turns * shares).sum(axis=0)
    products = (pushes - sums * turns * shares).sum(axis=0)
    friction = (products / np.maximum(direction_squares, 0.5)).clip(-most_friction, most_friction)
    left = lead_squares - 2 * friction * products + friction * friction * direction_squares
    errors = left.clip(0) / np.maximum(rows, 1)
    return lowest_point(_first_valley(errors[rows >= rows[0] / 4]))  # a few rows fit anything


def _sample_rows(motion: Motion) -> Array:
    """Rows, in order, from across the episodes."""
    chosen = range(0, len(motion.episodes), -(-len(motion.episodes) // SAMPLE_EPISODES))
    rows = np.concatenate([np.arange(motion.bounds[n], motion.bounds[n + 1]) for n in chosen])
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
    return errors[: first + beyond[0] + 1] if len(beyond) and errors.min() > 1e-9 * errors.max() else errors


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
