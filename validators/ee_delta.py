"""Does the end-effector delta fit its range of -1 to 1, and agree with the joints?"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fr3ds.episode import Array
from fr3ds.kinematics.franka import JOINT_COUNT, is_franka
from fr3ds.names import ACTION_EE, EE_DELTA_COLUMNS, EE_POSE, POSE_COLUMNS
from fr3ds.validators.findings import Check
from fr3ds.validators.scan import Scan

SATURATION = Check(
    "ee-saturation",
    "warning",
    "An EE delta reaches +-1, where it is clipped now or at deployment, and the fastest motion is lost.",
    "Convert again with a larger --ee-scale (or --ee-rot-scale).",
)
KINEMATICS = Check(
    "ee-kinematics",
    "error",
    "An EE delta is not what forward kinematics gives for the declared frame and scales.",
    "`fr3ds convert DATASET -o FIXED --ee-scale 0.1` derives it again.",
)
CHECKS = (SATURATION, KINEMATICS)

SAMPLED_ROWS = 5000
TOLERANCE = 0.05  # of full scale

LIMIT = 1 - 1e-6


@dataclass(frozen=True)
class Saturation:
    by_episode: list[float]  # share of frames where any of the six axes reaches 1
    frames_by_episode: list[int]
    frames_by_axis: dict[str, int]
    clipped: bool
    suggested_scale_m: float | None  # the smallest round scale that nothing reaches


def run(scan: Scan) -> None:
    key = scan.dataset.first_key(ACTION_EE, "actions_ee")
    deltas = scan.column(key)[:, :6] if key else None
    if key is None or deltas is None or deltas.shape[1] < 6 or not scan.row_count:
        scan.findings.skip(f"there is no readable {ACTION_EE}", *CHECKS)
        return
    size = np.abs(np.nan_to_num(deltas, posinf=0, neginf=0))
    saturated = size >= LIMIT
    any_axis = saturated.any(axis=1)
    counts = np.add.reduceat(any_axis.astype(np.int64), scan.bounds[:-1])
    shares = counts / np.diff(scan.bounds)
    clipped = bool(any_axis.any() and size.max() <= 1)
    declared = scan.declaration.get("action_ee", {})
    reach = _reach_m(scan, size[:, :3], declared.get("pos_scale_m"), declared.get("frame", "ee"))
    suggested = None if reach is None else math.floor(reach * 100 + 1) / 100
    by_axis = dict(zip(EE_DELTA_COLUMNS, saturated.sum(axis=0).tolist(), strict=True))
    scan.summary["ee_saturation"] = Saturation(shares.tolist(), counts.tolist(), by_axis, clipped, suggested)
    _check_kinematics(scan, key, deltas, declared)
    if any_axis.any():
        axes = ", ".join(f"{axis} {frames:,}" for axis, frames in by_axis.items() if frames)
        message = (
            f"{key} {'is clipped at' if clipped else 'goes past'} 1 in {counts.sum():,} frames ({axes}), "
            f"up to {shares.max():.1%} of an episode"
        )
        fix = f"Convert again with --ee-scale {suggested:g} or more." if suggested and saturated[:, :3].any() else None
        scan.findings.add(SATURATION, message, frames=scan.frames(any_axis), value=shares.max(), fix=fix)


def _reach_m(scan: Scan, size: Array, scale: object, frame: str) -> float | None:
    """The largest position step along one axis. What clipping removed comes from forward kinematics."""
    if isinstance(scale, int | float) and not LIMIT <= size.max() <= 1:
        return float(size.max()) * scale
    largest = size.max(axis=1)
    steps = _kinematic_steps(scan, np.flatnonzero(largest >= min(LIMIT, largest.max())), frame)
    return None if steps is None else float(np.abs(steps[:, :3]).max())


def _check_kinematics(scan: Scan, key: str, deltas: Array, declared: Mapping[str, Any]) -> None:
    """Without a declaration, the frame and the scales are those that fit best, and a misfit is only noted."""
    rows = np.arange(0, len(deltas), 1 if scan.deep else max(1, len(deltas) // SAMPLED_ROWS))
    stored, scales = deltas[rows], [declared.get(name) for name in ("pos_scale_m", "rot_scale_rad")]
    known = all(isinstance(scale, int | float) and scale > 0 for scale in scales)
    errors = []
    for frame in [declared.get("frame", "ee")] if known else ["ee", "base"]:
        if (steps := _kinematic_steps(scan, rows, frame)) is None or declared.get("model", "franka") != "franka":
            scan.findings.skip("it needs the joints and targets of an FR3 or a Panda", KINEMATICS)
            return
        if not known:
            inside = np.abs(stored) < LIMIT
            along, squares = ((stored * other * inside).reshape(-1, 2, 3).sum(axis=(0, 2)) for other in (steps, stored))
            scales = list(along / squares)
        expected = steps / np.repeat(np.array(scales), 3)
        errors.append(np.abs((expected.clip(-1, 1) if np.abs(stored).max() <= 1 else expected) - stored).max(axis=1))
    error = min(errors, key=np.mean)
    wrong = np.zeros(len(deltas), bool)
    wrong[rows] = error > TOLERANCE
    if not known and not np.quantile(error, 0.9) <= TOLERANCE:
        scan.findings.skip(f"the dataset does not say how {key} was made, and no usual form fits", KINEMATICS)
    elif known and wrong.any():
        message = (
            f"{key} is up to {error.max():.2g} from what the joints give, in {wrong.sum():,} of {len(rows):,} frames"
        )
        scan.findings.add(KINEMATICS, message, frames=scan.frames(wrong), value=error.max())


def _kinematic_steps(scan: Scan, rows: Array, frame: str) -> Array | None:
    """(len(rows), 6) in m and rad, from the achieved pose to the target's. None unless this is a Franka."""
    motion, declared = scan.motion, scan.declaration.get("action_ee", {})
    if motion is None or len(motion.state.values) != scan.row_count:
        return None
    target = motion.command if motion.command and declared.get("target", "command") == "command" else motion.action
    if target is None or min(target.values.shape[1], motion.state.values.shape[1]) < JOINT_COUNT:
        return None
    if not is_franka(motion.robot) and declared.get("model") != "franka":
        return None
    from fr3ds.kinematics.arm import franka  # pinocchio and SciPy are slow to import
    from fr3ds.kinematics.poses import fit_tool, pose_deltas, to_matrices

    arm = franka()
    now, then = (arm.last_joint_poses(columns.values[rows, :JOINT_COUNT]) for columns in (motion.state, target))
    achieved, tool, pose = now @ arm.tool, arm.tool, scan.info.features.get(EE_POSE)
    if (
        pose
        and pose.names == POSE_COLUMNS
        and scan.moments(EE_POSE)
        and scan.column(EE_POSE)[rows, 3:].any(axis=1).all()
    ):
        logged = to_matrices(scan.column(EE_POSE)[rows])
        if (fit := fit_tool(now, logged)).plausible:
            achieved, tool = logged, fit.tool
    return pose_deltas(achieved, then @ tool, frame)
