"""Measure what an action is: the leader's command, the next state, the current state, or something else."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from fr3ds.episode import Array
from fr3ds.names import AUGMENTED, is_gripper
from fr3ds.signals.lag import lowest_point
from fr3ds.signals.motion import Columns, Motion

SAMPLE_ROWS = 20_000  # for pairing and lag; the exact invariants use every row
MAX_LAG_S = 1.0
MAX_UNEXPLAINED = 0.5  # share of variance that a column may differ by from the state that follows it
ROUNDING = 2e-7  # relative; float32 holds no more
UNDECIDED = ""  # nothing moves


@dataclass(frozen=True)
class Pair:
    """A column of the action, and the column of the state that follows it."""

    name: str
    action: int
    state: int
    gripper: bool
    lag_ticks: float  # action[t] best matches state[t + lag]
    offset: float  # median of action - state at that lag
    spread: float  # standard deviation of the state


@dataclass(frozen=True)
class ActionStudy:
    convention: str  # command, achieved, current, mixed or other; UNDECIDED if nothing moves
    pairs: list[Pair]
    by_episode: list[str]
    labels: Array  # (E, pairs) str
    next_state_error: Array  # (E, pairs) max |action[t] - state[t+1]|

    @property
    def arm(self) -> list[Pair]:
        return [pair for pair in self.pairs if not pair.gripper]

    @property
    def lag_ticks(self) -> float | None:
        lags = [pair.lag_ticks for pair in self.arm if pair.spread > 0]
        return round(float(np.median(lags)), 2) if lags and self.convention not in ("other", UNDECIDED) else None

    def convention_of(self, position: int) -> str:
        """The convention of one pair over all episodes."""
        return _combine(self.labels[:, position].tolist())


def study_action(motion: Motion, action: Columns) -> ActionStudy:
    pairs, strangers = _pair_columns(motion, action)
    labels = np.full((len(motion.episodes), len(pairs)), UNDECIDED, dtype="U8")
    next_state_error = np.zeros(labels.shape)
    has_next = motion.rows_with_future(1)
    for position, pair in enumerate(pairs):
        target = np.ascontiguousarray(action.values[:, pair.action])
        state = np.ascontiguousarray(motion.state.values[:, pair.state])
        tolerance = ROUNDING * np.abs(state).max()
        next_state_error[:, position] = motion.peak_by_episode(np.abs(target - np.roll(state, -1)) * has_next)
        achieved = next_state_error[:, position] <= tolerance
        if (ahead := round(pair.lag_ticks)) > 1:  # a later state is no more a command than the next one
            has_future = motion.rows_with_future(ahead)
            error = motion.peak_by_episode(np.abs(target - np.roll(state, -ahead)) * has_future)
            achieved |= (error <= tolerance) & (np.diff(motion.bounds) > 2 * ahead)
        current = motion.peak_by_episode(np.abs(target - state)) <= tolerance
        moves = motion.peak_by_episode(target) + motion.peak_by_episode(-target) > tolerance
        labels[:, position] = np.select(
            [~moves | (achieved & current), achieved, current], [UNDECIDED, "achieved", "current"], "command"
        )
    arm_labels = labels[:, [not pair.gripper for pair in pairs]]
    if strangers > (arm_labels != UNDECIDED).any(axis=0).sum():
        by_episode = ["other"] * len(labels)
    else:
        by_episode = [_combine(row) for row in arm_labels.tolist()]
    return ActionStudy(_combine(by_episode), pairs, by_episode, labels, next_state_error)


def agrees(declared: object, measured: str) -> bool:
    """A recovered command measures as a command, and an action with noise on it as anything."""
    return declared in (measured, AUGMENTED) or (declared, measured) == ("recovered", "command")


def most_common(conventions: list[str]) -> str:
    counts = Counter(label for label in conventions if label != UNDECIDED)
    return counts.most_common(1)[0][0] if counts else UNDECIDED


def _combine(labels: list[str]) -> str:
    decided = set(labels) - {UNDECIDED}
    return "mixed" if len(decided) > 1 else next(iter(decided), UNDECIDED)


def _pair_columns(motion: Motion, action: Columns) -> tuple[list[Pair], int]:
    """Pair by name, or else by fit. Also counts the moving arm columns that no state follows."""
    max_lag = int(min(MAX_LAG_S * motion.fps, np.diff(motion.bounds).max() // 4, 100))
    rows = np.flatnonzero(motion.rows_with_future(max_lag))
    if len(rows) > SAMPLE_ROWS:
        rows = np.sort(np.random.default_rng(0).choice(rows, SAMPLE_ROWS, replace=False))
    targets = action.values[rows].astype(np.float64)
    centred = targets - targets.mean(axis=0)
    variance = np.square(centred).mean(axis=0)[:, None]
    differences = []  # by lag: (action columns, state columns) variance of action[t] - state[t + lag]
    for lag in range(max_lag + 1):
        states = motion.state.values[rows + lag].astype(np.float64)
        states -= states.mean(axis=0)
        state_variance = np.einsum("ij,ij->j", states, states) / len(rows)
        differences.append(variance + state_variance - 2 * centred.T @ states / len(rows))
    by_lag = np.array(differences)
    unexplained = by_lag.min(axis=0) / np.maximum(np.maximum(variance, state_variance), 1e-30)

    def is_grip(column: int) -> bool:
        switch = np.ptp(targets[:, column]) >= 0.5 and len(np.unique(targets[:, column])) == 2
        return is_gripper(action.name(column)) or bool(switch)

    moving = np.ptp(targets, axis=0) > 0
    partners = _partners(action, motion.state, unexplained, moving)
    pairs, strangers = [], 0
    for column in range(targets.shape[1]):
        partner = partners.get(column)
        gripper = is_grip(column) or (partner is not None and is_gripper(motion.state.name(partner)))
        if partner is not None and (gripper or not moving[column] or unexplained[column, partner] < MAX_UNEXPLAINED):
            lag_ticks = lowest_point(by_lag[:, column, partner])
            follower = motion.state.values[rows + round(lag_ticks), partner]
            offset = float(np.median(targets[:, column] - follower))
            spread = float(follower.std()) if moving[column] else 0.0
            name = action.name(column) if action.names else motion.state.name(partner)
            pairs.append(Pair(name, column, partner, gripper, lag_ticks, offset, spread))
        elif moving[column] and not gripper:
            strangers += 1
    return pairs, strangers


def _partners(action: Columns, state: Columns, unexplained: Array, moving: Array) -> dict[int, int]:
    """The state's column for each of the action's."""
    state_names = [name.lower() for name in state.names or ()]
    partners = {
        column: state_names.index(name.lower())
        for column, name in enumerate(action.names or ())
        if state_names.count(name.lower()) == 1
    }
    rates = {c for c, name in enumerate(action.names or ()) if re.search("vel|delta|torque|effort", name.lower())}
    # Joints often move together, so the same position wins unless another fits far better.
    cost = unexplained * np.where(np.eye(len(unexplained), unexplained.shape[1]), 0.25, 1)
    for column, partner in zip(*np.unravel_index(np.argsort(cost, axis=None), cost.shape), strict=True):
        fits = moving[column] and unexplained[column, partner] < MAX_UNEXPLAINED
        if fits and column not in partners and partner not in partners.values():
            partners[int(column)] = int(partner)
    if unexplained.shape[0] == unexplained.shape[1] and not (action.names and state.names):
        taken = set(partners.values())
        partners |= {c: c for c in range(len(moving)) if c not in partners and c not in taken}
    return {column: partner for column, partner in partners.items() if column not in rates}
