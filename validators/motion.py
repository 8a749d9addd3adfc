"""Is the motion one that an arm can make, and is each episode worth having?"""

import hashlib
import re

import numpy as np

from fr3ds import names
from fr3ds.dataset.info import Feature
from fr3ds.dataset.motion import motion_keys
from fr3ds.episode import Array
from fr3ds.kinematics.franka import JOINT_COUNT, limits_of
from fr3ds.signals.motion import Motion
from fr3ds.validators.columns import check_rate
from fr3ds.validators.findings import DROP, Check
from fr3ds.validators.scan import Scan, frames_of

JOINT_LIMITS = Check(
    "joint-limits",
    "warning",
    "A joint of an FR3 or Panda lies outside the robot's range.",
    "Check the unit (radians), the order of the joints and robot_type.",
)
JOINT_SPEED = Check("joint-speed", "warning", "A joint of an FR3 or Panda moves faster than the robot can.", DROP)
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
CHECKS = (JOINT_LIMITS, JOINT_SPEED, JUMP, ANGLE_WRAP, QUATERNION_FLIP, QUATERNION_NORM, IDLE, DUPLICATE, CLOCK_GAP)

LIMIT_SLACK_RAD = 0.02
IDLE_SHARE = 0.01  # of the dataset's range, on every dimension
LEAST_JUMP = 0.01  # of the widest range, so that a joint which stands still may twitch
GAP_TICKS = 2.5
_QUATERNION_PART = re.compile(r"(?:^|[^a-z])(?:q|quat|quaternion|ori|orientation)[._ ]?([xyzw])(?:$|[^a-z])")
_NOT_A_POSITION = re.compile("vel|acc|force|torque|effort|wrench|current|^[fmt][xyz]$")


def run(scan: Scan) -> None:
    roles = motion_keys(scan.dataset)
    study = scan.action_study
    tracks = study is not None and study.convention != "other"
    positions = {key for role, key in roles.items() if role != names.ACTION or tracks}
    grippers = [pair for pair in study.pairs if pair.gripper] if study else []
    gripper_columns = {
        roles.get(names.STATE): {pair.state for pair in grippers},
        roles.get(names.ACTION): {pair.action for pair in grippers},
    }
    for key, feature in scan.info.features.items():
        if feature.dtype.startswith("float") and feature.numeric and len(feature.shape) == 1:
            quaternion_columns = _check_quaternions(scan, feature)
            if key in positions or "pose" in key:
                _check_steps(scan, feature, quaternion_columns | gripper_columns.get(key, set()))
    _check_clock(scan)
    if scan.motion is None:
        scan.findings.skip("there is no readable state", JOINT_LIMITS, JOINT_SPEED, JUMP, ANGLE_WRAP, IDLE, DUPLICATE)
    else:
        _check_robot(scan, scan.motion)
        _check_episodes(scan, scan.motion)


def _check_quaternions(scan: Scan, feature: Feature) -> set[int]:
    """Returns their columns."""
    parts = [(match[1] if (match := _QUATERNION_PART.search(name.lower())) else "-") for name in feature.names or ()]
    starts = [match.start() for match in re.finditer("xyzw|wxyz", "".join(parts))]
    if not feature.names and feature.shape == (4,) and "quat" in feature.key:
        starts = [0]
    for start in starts if scan.moments(feature.key) else ():
        columns = scan.column(feature.key)[:, start : start + 4].T
        norms = np.sqrt(sum(column * column for column in columns))
        if (odd := np.abs(norms - 1) > 0.01).any():
            message = f"a quaternion in {feature.key} has length {norms[odd.argmax()]:.3g}"
            scan.findings.add(
                QUATERNION_NORM, message, subject=feature.key, frames=scan.frames(odd), value=norms[odd.argmax()]
            )
        if (flips := (sum(column * np.roll(column, 1) for column in columns) < 0) & (scan.ticks > 0)).any():
            message = f"a quaternion in {feature.key} changes sign {flips.sum():,} times"
            scan.findings.add(
                QUATERNION_FLIP, message, subject=feature.key, frames=scan.frames(flips), value=flips.sum()
            )
    return {start + part for start in starts for part in range(4)}


def _check_steps(scan: Scan, feature: Feature, passed_over: set[int]) -> None:
    moments = scan.moments(feature.key)
    if moments is None:
        return
    labels = {column: feature.column_name(column) for column in range(feature.shape[0]) if column not in passed_over}
    labels = {
        c: name for c, name in labels.items() if not names.is_gripper(name) and not _NOT_A_POSITION.search(name.lower())
    }
    least = LEAST_JUMP * float((moments.max - moments.min)[list(labels)].max(initial=0))
    for column, name in labels.items():
        values = scan.column(feature.key)[:, column]
        steps = np.abs(np.diff(values, prepend=values[0]))
        steps[scan.bounds[:-1]] = 0
        span = float(moments.max[column] - moments.min[column])
        rows = np.flatnonzero(steps > max(least, 0.5 * float(moments.std[column]), 8 * float(steps.mean())))
        # A spike is two large steps, so compare with the steps beyond the next.
        around = np.maximum(steps[(rows - 2).clip(0)], steps[(rows + 2).clip(max=len(steps) - 1)])
        rows = rows[steps[rows] > 4 * around]
        if not len(rows):
            continue
        turn = 360 if span > 100 else 2 * np.pi
        wraps = (np.abs(steps[rows] / turn - 1) < 0.1) & (span < 1.1 * turn)
        is_switch = np.count_nonzero(steps) < 0.2 * len(steps)  # a flag, or a gripper without a name
        for check, found, verb in ((ANGLE_WRAP, rows[wraps], "wraps"), (JUMP, rows[~wraps], "leaps")):
            if len(found) and not (check is JUMP and is_switch):
                worst, mask = float(steps[found].max()), np.zeros(len(steps), bool)
                mask[found] = True
                message = f"{feature.key} {name} {verb} by {worst:.3g} in one frame"
                scan.findings.add(check, message, subject=feature.key, frames=scan.frames(mask), value=worst)


def _check_clock(scan: Scan) -> None:
    if not scan.dataset.first_key(names.SOURCE_TIME) or not scan.moments(names.SOURCE_TIME):
        scan.findings.skip(f"there is no readable {names.SOURCE_TIME}", CLOCK_GAP)
        return
    steps, later = np.diff(scan.column(names.SOURCE_TIME)[:, 0], prepend=0), scan.ticks > 0
    if later.any() and not check_rate(scan, names.SOURCE_TIME, steps[later]):
        gaps = later & ((steps > GAP_TICKS / scan.info.fps) | (steps < 0))
        if gaps.any():
            worst = steps[gaps][np.abs(steps[gaps]).argmax()]
            message = f"the recorder's clock steps by {worst:.3g} s where a frame lasts {1 / scan.info.fps:.3g} s"
            scan.findings.add(CLOCK_GAP, message, frames=scan.frames(gaps), value=worst)


def _check_robot(scan: Scan, motion: Motion) -> None:
    limits = limits_of(motion.robot)
    joints = [
        n for n, name in enumerate(motion.state.names or ()) if re.search(r"(joint|^[jq]).?\d(.pos\w*)?$", name.lower())
    ]
    if limits is None or len(joints) != JOINT_COUNT:
        reason = (
            "the state does not name 7 joints" if limits else "fr3ds knows the limits of the FR3 and the Panda only"
        )
        scan.findings.skip(reason, JOINT_LIMITS, JOINT_SPEED)
        return
    has_next = motion.rows_with_future(1)
    for column, (low, high, fastest) in zip(joints, limits, strict=True):
        name, values = motion.state.name(column), motion.state.values[:, column]
        if (outside := (values < low - LIMIT_SLACK_RAD) | (values > high + LIMIT_SLACK_RAD)).any():
            value = values[outside.argmax()]
            message = f"{name} is {value:.3g}, outside {low:.3g} to {high:.3g} rad"
            scan.findings.add(
                JOINT_LIMITS, message, frames=frames_of(outside, motion.bounds, motion.episodes), value=value
            )
        speeds = np.abs(np.roll(values, -1) - values) * has_next * motion.fps
        if (fast := speeds > 1.1 * fastest).any():
            message = f"{name} moves at {speeds.max():.3g} rad/s, where the robot's limit is {fastest:g}"
            scan.findings.add(
                JOINT_SPEED, message, frames=frames_of(fast, motion.bounds, motion.episodes), value=speeds.max()
            )


def _check_episodes(scan: Scan, motion: Motion) -> None:
    starts = motion.bounds[:-1]
    lows, highs = (_by_episode(extreme, motion.state.values, starts) for extreme in (np.minimum, np.maximum))
    idle = (highs - lows <= IDLE_SHARE * (highs.max(axis=0) - lows.min(axis=0))).all(axis=1)
    if idle.any():
        episodes = np.array(motion.episodes)[idle].tolist()
        scan.findings.add(IDLE, f"the state hardly changes in episode {episodes[0]}", episodes=episodes)
    _, kinds, counts = np.unique(np.hstack([lows, highs]), axis=0, return_inverse=True, return_counts=True)
    seen: dict[bytes, int] = {}
    for position in np.flatnonzero((counts[kinds] > 1) & ~idle).tolist():  # only those with equal extremes can be equal
        rows, episode = motion.state.values[slice(*motion.bounds[position : position + 2])], motion.episodes[position]
        if (first := seen.setdefault(hashlib.sha256(rows.tobytes()).digest(), position)) != position:
            scan.findings.add(
                DUPLICATE, f"episode {episode} repeats episode {motion.episodes[first]}", episodes=[episode]
            )


def _by_episode(extreme: np.ufunc, values: Array, starts: Array) -> Array:
    """(N, D) column-major -> (E, D)."""
    return np.column_stack([extreme.reduceat(column, starts) for column in values.T])
