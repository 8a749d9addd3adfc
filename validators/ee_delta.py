"""Does the end-effector delta fit its range of -1 to 1?"""

import math
from dataclasses import dataclass

import numpy as np

from fr3ds.episode import Array
from fr3ds.kinematics.franka import JOINT_COUNT, is_franka
from fr3ds.names import ACTION_EE, EE_DELTA_COLUMNS
from fr3ds.validators.findings import Check
from fr3ds.validators.scan import Scan

SATURATION = Check(
    "ee-saturation",
    "warning",
    "An EE delta reaches +-1, where it is clipped now or at deployment, and the fastest motion is lost.",
    "Convert again with a larger --ee-scale (or --ee-rot-scale).",
)
CHECKS = (SATURATION,)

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
    if deltas is None or deltas.shape[1] < 6 or not scan.row_count:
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
    motion = scan.motion
    target = motion and (motion.command or motion.action)
    if not (
        motion
        and target
        and is_franka(motion.robot)
        and min(target.values.shape[1], motion.state.values.shape[1]) >= JOINT_COUNT
    ):
        return None
    from fr3ds.kinematics.arm import franka  # pinocchio and SciPy are slow to import
    from fr3ds.kinematics.poses import pose_deltas

    poses = [franka().last_joint_poses(c.values[:, :JOINT_COUNT]) @ franka().tool for c in (motion.state, target)]
    return float(np.abs(pose_deltas(poses[0], poses[1], frame)[:, :3]).max())
