"""What a sample of numbers proves."""

import re

import numpy as np

from fr3ds.arrays import Array
from fr3ds.schema.evidence import Sample
from fr3ds.schema.groups import DEG_OR_NORMALISED, Mode

MAX_UNEXPLAINED = 0.5  # share of variance that a column may differ by from the state that follows it
TURN = 2 * np.pi * 1.05  # rad, with room for overshoot
_NORMALISING_ROBOTS = re.compile("so-?_?10[01]|so_follower|koch|lekiwi|moss|omx|hope_?jr|piper|xlerobot", re.IGNORECASE)


def is_switch(values: Array) -> bool:
    """(N,) that is only ever open or closed."""
    low, high = values.min(), values.max()
    return bool(high - low >= 0.5 and ((values == low) | (values == high)).all())


def is_counter(values: Array, sample: Sample) -> bool:
    """(N,) that counts frames or seconds."""
    rows = sample.rows_with_future(1)
    steps = values[rows + 1] - values[rows]
    return len(steps) > 8 and bool((steps == 1).all() or np.allclose(steps, 1 / sample.fps, rtol=0.01, atol=0))


def is_quaternion(values: Array) -> bool:
    """(N, 4) of unit length, which turns."""
    return bool(np.abs(np.linalg.norm(values, axis=1) - 1).max() < 1e-3 and (np.ptp(values, axis=0) > 1e-3).sum() > 1)


def joint_unit(values: Array, robot: str | None) -> str | None:
    """The unit of (N, J) joint angles. One wild column, or a few wild rows, do not decide it."""
    peaks = np.sort(np.quantile(np.abs(values), 0.99, axis=0))
    top = float(np.abs(values).max())
    if peaks[-1] < 0.05:
        return None
    at_top = np.abs(values) == top
    if top in (1.0, 100.0) and ((at_top[1:] & at_top[:-1]).any(axis=0) & ~at_top.all(axis=0)).any():
        return "normalised"  # a joint rests at the end of the range
    usual = peaks[-2] if len(peaks) > 3 else peaks[-1]
    if usual <= TURN:
        return "rad" if peaks[-1] <= 2 * TURN else None
    if usual > 360 * 1.05:
        return None  # encoder counts, perhaps
    return DEG_OR_NORMALISED if top <= 100 and _NORMALISING_ROBOTS.search(robot or "") else "deg"


def angle_unit(values: Array) -> str | None:
    """The unit of (N, 3) absolute orientations."""
    peak = np.quantile(np.abs(values), 0.99, axis=0).max()
    return "rad" if 1 < peak <= TURN else "deg" if TURN < peak <= 360 else None


def unexplained(targets: Array, states: Array, sample: Sample) -> Array:
    """(N, A) and (N, S) -> (A, S): the share of variance by which they differ, at the best lag of up to a second."""
    most = int(min(sample.fps, np.diff(sample.bounds).max() // 4))
    rows = sample.rows_with_future(most)
    leading = targets[rows] - targets[rows].mean(axis=0)
    variance = leading.var(axis=0)[:, None]
    best = np.full((targets.shape[1], states.shape[1]), np.inf)
    for lag in np.unique(np.linspace(0, most, 16).round().astype(int)):
        trailing = states[rows + lag]
        spread = trailing.var(axis=0)
        difference = variance + spread - 2 * leading.T @ (trailing - trailing.mean(axis=0)) / len(rows)
        best = np.minimum(best, difference / np.maximum(np.maximum(variance, spread), 1e-30))
    return np.where(variance > 1e-30, best, np.inf)


def rate_mode(targets: Array, states: Array, sample: Sample) -> Mode | None:
    """Whether (N, D) targets are the steps or the velocities of (N, D) states, in place of their positions."""
    ticks = max(1, round(sample.fps / 10))
    rows = sample.rows_with_future(ticks)
    moving = (np.ptp(targets, axis=0) > 0) & (np.ptp(states, axis=0) > 0)
    if len(rows) < 10 or not moving.any():
        return None
    sent, here = targets[rows][:, moving], states[rows][:, moving]
    steps = (states[rows + ticks][:, moving] - here) / ticks
    as_position = np.diag(unexplained(targets[:, moving], states[:, moving], sample))
    as_rate = _correlation(sent, steps)
    if np.median(as_position) < MAX_UNEXPLAINED or np.median(as_rate) < max(0.5, np.median(_correlation(sent, here))):
        return None
    seconds_per_tick = (sent * steps).sum() / (sent * sent).sum()
    is_scaled = np.abs(sent).max() == 1
    return Mode.VELOCITY if 0.75 < seconds_per_tick * sample.fps < 1.25 and not is_scaled else Mode.DELTA


def is_centred(targets: Array, states: Array) -> bool:
    """Whether (N, D) targets swing about zero while (N, D) states stay far from it, as no position target does."""
    away = np.abs(states.mean(axis=0)) > 2 * states.std(axis=0)
    return bool(away.any() and swings_about_zero(targets)[away].all())


def swings_about_zero(values: Array) -> Array:
    """(N, D) -> (D,) bool."""
    swings: Array = np.abs(values.mean(axis=0)) < values.std(axis=0)
    return swings


def _correlation(first: Array, second: Array) -> Array:
    """(N, D) twice -> (D,)."""
    covariance = ((first - first.mean(axis=0)) * (second - second.mean(axis=0))).mean(axis=0)
    correlation: Array = covariance / np.maximum(first.std(axis=0) * second.std(axis=0), 1e-30)
    return correlation
