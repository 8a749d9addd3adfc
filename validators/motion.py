"""Is the motion one that an arm can make, and is each episode worth having?"""

import hashlib
from collections.abc import Iterator

import numpy as np

from fr3ds import names
from fr3ds.arrays import Array
from fr3ds.schema.groups import Group, Kind, Mode, Role
from fr3ds.validators import joints
from fr3ds.validators.columns import check_rate
from fr3ds.validators.findings import DROP, Check
from fr3ds.validators.scan import Scan
from fr3ds.validators.series import Series
from fr3ds.wording import count

JUMP = Check("jump", "warning", "A position leaps between two frames, far beyond the motion around it.", DROP)
ANGLE_WRAP = Check(
    "angle-wrap",
    "warning",
    "An angle wraps by a whole turn, which a policy learns as a leap.",
    "Unwrap the angle (numpy.unwrap) before converting, or store a quaternion.",
)
QUATERNION_FLIP = Check(
    "quaternion-flip",
    "warning",
    "A quaternion changes sign between frames: the same rotation, but a leap to a policy.",
    "Negate a quaternion wherever its dot product with the one before is negative.",
)
QUATERNION_NORM = Check(
    "quaternion-norm",
    "warning",
    "A quaternion is not of unit length.",
    "Check that the columns are named in the right order, and normalise them.",
)
IDLE = Check("idle-episode", "warning", "The arm does not move in an episode.", DROP)
DUPLICATE = Check("duplicate-episode", "warning", "An episode has exactly the states of an earlier one.", DROP)
CLOCK_GAP = Check("clock-gap", "warning", "The recorder's clock (`source_time`) skips frames or runs backwards.", DROP)
CHECKS = (*joints.CHECKS, JUMP, ANGLE_WRAP, QUATERNION_FLIP, QUATERNION_NORM, IDLE, DUPLICATE, CLOCK_GAP)

IDLE_SHARE = 0.01  # of the dataset's range, on every dimension
LEAST_JUMP = 0.01  # of the widest range, so that a joint which stands still may twitch
GAP_TICKS = 2.5


def run(scan: Scan) -> None:
    groups = [group for role in Role for group in scan.groups(role)]
    for key in dict.fromkeys(group.feature for group in groups):
        positions = [group for group in groups if group.feature == key and _is_position(group)]
        turning = [
            group for group in groups if group.feature == key and group.rotation and group.rotation.is_quaternion
        ]
        is_float = scan.info.features[key].dtype.startswith("float")
        if is_float and (positions or turning) and (series := scan.series(key)):
            for group in turning:
                _check_quaternion(scan, group, series)
            _check_steps(scan, key, positions, series)
    _check_clock(scan)
    joints.run(scan)
    if scan.body and (series := scan.series(*(group.feature for group in scan.body))):
        _check_episodes(scan, series)
    else:
        scan.findings.skip("there is no readable state", JUMP, ANGLE_WRAP, IDLE, DUPLICATE)


def _is_position(group: Group) -> bool:
    """Grippers and hands snap shut, so only arms, bases and poses must move smoothly."""
    is_known = group.role is Role.STATE or group.follower is not None or group.kind is Kind.POSE
    return is_known and group.mode is Mode.ABSOLUTE and group.kind in (Kind.JOINTS, Kind.BASE, Kind.POSE)


def _smooth_columns(group: Group) -> tuple[int, ...]:
    """All but those of a quaternion or a matrix."""
    is_coded = group.rotation is not None and group.rotation.width > 3
    return group.columns[: -group.rotation.width] if group.rotation and is_coded else group.columns


def _widest_range(groups: list[Group], series: Series) -> float:
    moments = series.moments[groups[0].feature]
    return float((moments.max - moments.min)[[c for group in groups for c in _smooth_columns(group)]].max(initial=0))


def _check_quaternion(scan: Scan, group: Group, series: Series) -> None:
    key, columns = group.feature, list(series.columns(group))[-4:]
    norms = np.sqrt(sum(column * column for column in columns))
    if (odd := np.abs(norms - 1) > 0.01).any():
        message = f"a quaternion in {key} has length {norms[odd.argmax()]:.3g}"
        scan.findings.add(QUATERNION_NORM, message, subject=key, frames=series.frames(odd), value=norms[odd.argmax()])
    if (flips := (sum(column * np.roll(column, 1) for column in columns) < 0) & series.has_previous).any():
        message = f"a quaternion in {key} changes sign {count(flips.sum(), 'time')}"
        scan.findings.add(QUATERNION_FLIP, message, subject=key, frames=series.frames(flips), value=flips.sum())


def _check_steps(scan: Scan, key: str, groups: list[Group], series: Series) -> None:
    """One finding of each kind for the feature, which names its worst column."""
    found: dict[Check, list[tuple[float, str, Array]]] = {ANGLE_WRAP: [], JUMP: []}
    for group in groups:
        least = LEAST_JUMP * _widest_range([other for other in groups if other.kind is group.kind], series)
        for column in _smooth_columns(group):
            for check, rows, worst in _odd_steps(group, column, series, least):
                found[check].append((worst, scan.info.features[key].column_name(column), rows))
    for check, verb in ((ANGLE_WRAP, "wraps"), (JUMP, "leaps")):
        if found[check]:
            worst, name, _ = max(found[check], key=lambda item: item[:2])
            mask = np.zeros(series.bounds[-1], bool)
            mask[np.concatenate([rows for _, _, rows in found[check]])] = True
            others = f", and {count(len(found[check]) - 1, 'other column')} by less" if len(found[check]) > 1 else ""
            message = f"{key} {name} {verb} by {worst:.3g} in one frame{others}"
            scan.findings.add(check, message, subject=key, frames=series.frames(mask), value=worst)


def _odd_steps(group: Group, column: int, series: Series, least: float) -> Iterator[tuple[Check, Array, float]]:
    """The rows at which a column wraps or leaps, and the largest such step."""
    values, moments = series.values[group.feature][:, column], series.moments[group.feature]
    signed = np.diff(values, prepend=values[0])
    signed[series.starts] = 0
    steps = np.abs(signed)
    span = float(moments.max[column] - moments.min[column])
    turn = 360 if span > 100 else 2 * np.pi
    is_angle = group.kind is not Kind.POSE or (group.rotation and column in group.columns[-3:])
    if is_angle and 0.9 * turn < span < 1.1 * turn and (wraps := np.flatnonzero(steps > 0.9 * turn)).size:
        yield ANGLE_WRAP, wraps, float(steps[wraps].max())
    else:
        wraps = np.empty(0, int)
    rows = np.flatnonzero(steps > max(least, 0.5 * float(moments.std[column]), 8 * float(steps.mean())))
    # A spike is two large steps, so compare with the steps beyond the next.
    around = np.maximum(steps[(rows - 2).clip(0)], steps[(rows + 2).clip(max=len(steps) - 1)])
    # Steps the same way just before and after are fast motion.
    beside = signed[np.stack([rows - 1, (rows + 1) % len(signed)])] * np.sign(signed[rows])  # row 0 has no step
    around = np.maximum(around, beside.clip(0).sum(axis=0))
    leaps = np.setdiff1d(rows[steps[rows] > 4 * around], wraps)
    # What seldom changes is a flag, or a gripper without a name.
    if leaps.size and np.count_nonzero(steps) >= 0.2 * len(steps):
        yield JUMP, leaps, float(steps[leaps].max())


def _check_clock(scan: Scan) -> None:
    series = scan.series(names.SOURCE_TIME) if scan.dataset.first_key(names.SOURCE_TIME) else None
    if series is None:
        scan.findings.skip(f"there is no readable {names.SOURCE_TIME}", CLOCK_GAP)
        return
    steps, later = np.diff(series.values[names.SOURCE_TIME][:, 0], prepend=0), series.has_previous
    if later.any() and not check_rate(scan, names.SOURCE_TIME, steps[later]):
        gaps = later & ((steps > GAP_TICKS / scan.info.fps) | (steps < 0))
        if gaps.any():
            worst = steps[gaps][np.abs(steps[gaps]).argmax()]
            message = f"the recorder's clock steps by {worst:.3g} s where a frame lasts {1 / scan.info.fps:.3g} s"
            scan.findings.add(CLOCK_GAP, message, frames=series.frames(gaps), value=worst)


def _check_episodes(scan: Scan, series: Series) -> None:
    columns = [column for group in scan.body for column in series.columns(group)]
    lows, highs = np.array([series.extremes(column) for column in columns], np.float64).transpose(1, 2, 0)  # (E, D)
    idle = (highs - lows <= IDLE_SHARE * (highs.max(axis=0) - lows.min(axis=0))).all(axis=1)
    if idle.any():
        episodes = series.episodes[idle].tolist()
        scan.findings.add(IDLE, f"the state hardly changes in episode {episodes[0]}", episodes=episodes)
    _, kinds, counts = np.unique(np.hstack([lows, highs]), axis=0, return_inverse=True, return_counts=True)
    seen: dict[bytes, int] = {}
    for position in np.flatnonzero((counts[kinds] > 1) & ~idle).tolist():  # only those with equal extremes can be equal
        rows, episode = slice(*series.bounds[position : position + 2]), series.episodes[position]
        digest = hashlib.sha256(b"".join(column[rows].tobytes() for column in columns)).digest()
        if (first := seen.setdefault(digest, position)) != position:
            message = f"episode {episode} repeats episode {series.episodes[first]}"
            scan.findings.add(DUPLICATE, message, episodes=[episode])
