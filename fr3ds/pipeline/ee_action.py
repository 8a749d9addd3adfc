"""Give an episode its `action_ee`: the scaled step from the achieved pose to the commanded one."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from fr3ds.episode import MAX_JOINT_RAD, Episode, Signal
from fr3ds.errors import DataError
from fr3ds.kinematics.arm import Arm, franka, from_urdf
from fr3ds.kinematics.franka import JOINT_COUNT, is_franka
from fr3ds.kinematics.poses import fit_tool, pose_deltas, to_matrices, to_pose
from fr3ds.names import ACTION, ACTION_EE, COMMAND, EE_DELTA_COLUMNS, EE_POSE, POSE_COLUMNS, STATE
from fr3ds.pipeline.options import EeOptions
from fr3ds.source import file_stamp

DEFAULT_SCALE_M = 0.1
DEFAULT_ROT_SCALE_RAD = 0.5


def with_ee_action(episode: Episode, options: EeOptions, from_command: bool) -> Episode:
    """An episode that cannot have one says why, or fails if the user set an EE option."""
    try:
        return _derive(episode, options, from_command)
    except DataError as error:
        if options.requested:
            raise DataError(f"{ACTION_EE} cannot be made: {error}") from error
        return episode.leaving_out(ACTION_EE, str(error))


def _derive(episode: Episode, options: EeOptions, from_command: bool) -> Episode:
    action = episode.signals.get(ACTION)
    command = episode.signals.get(COMMAND) if from_command else None
    target, logged = command or action, episode.signals.get(EE_POSE)
    if action is None or target is None or not target.drives:
        raise DataError("the action does not hold joint positions")
    if logged is not None and logged.names != POSE_COLUMNS:
        logged = None
    joints = episode.signals[STATE].values[:, list(target.drives.values())]
    if options.urdf:
        arm = _urdf_arm(options, joints.shape[1], file_stamp(options.urdf))
    elif joints.shape[1] == JOINT_COUNT and (is_franka(episode.robot) or (logged and not episode.robot)):
        arm = franka()
    else:
        raise DataError("fr3ds has no model of this robot; give one with --urdf")
    if np.abs(joints).max() > MAX_JOINT_RAD:
        raise DataError(f"the joints reach {np.abs(joints).max():.4g}, so they are not in radians")
    last_joint, tool = arm.last_joint_poses(joints), arm.tool
    origin = {"fitted": logged is not None}
    if logged is None:
        achieved = last_joint @ tool
    else:
        if np.abs(np.linalg.norm(logged.values[:, 3:], axis=1) - 1).max() > 0.01:
            raise DataError("the logged pose's quaternions are not of unit length")
        achieved = to_matrices(logged.values)
        fit = fit_tool(last_joint, achieved)
        if not fit.plausible:
            raise DataError(
                f"the logged pose does not follow the {arm.name} model, or is not in its base frame; "
                "give this robot's model with --urdf"
            )
        tool = fit.tool
    before = episode.declared.get("action_ee", {})  # a dataset of ours keeps its settings
    frame = options.frame or before.get("frame", "ee")
    deltas = pose_deltas(achieved, arm.last_joint_poses(target.values[:, list(target.drives)]) @ tool, frame)
    scale = options.scale or before.get("pos_scale_m", DEFAULT_SCALE_M)
    rot_scale = options.rot_scale or before.get("rot_scale_rad", DEFAULT_ROT_SCALE_RAD)
    clip = options.clip if options.requested or options.inherited else before.get("clipped", False)
    scaled = deltas / np.repeat([scale, rot_scale], 3)
    rest = [column for column in range(action.values.shape[1]) if column not in action.drives]
    signal = Signal(
        np.hstack([scaled.clip(-1, 1) if clip else scaled, action.values[:, rest]]).astype(np.float32),
        (*EE_DELTA_COLUMNS, *(action.names[column] if action.names else "gripper" for column in rest)),
        (*[f"{scale:g} m"] * 3, *[f"{rot_scale:g} rad"] * 3, *(action.units[c] if action.units else "" for c in rest)),
        "held",
        frame,
    )
    declaration = {
        "target": "command" if command else episode.declared["action"]["convention"],
        "frame": frame,
        "pos_scale_m": scale,
        "rot_scale_rad": rot_scale,
        "clipped": clip,
        "model": arm.name,
    }
    return replace(
        episode,
        signals={**episode.signals, ACTION_EE: signal},
        declared={**episode.declared, "action_ee": declaration},
        provenance={**episode.provenance, "tool": {"pose": (to_pose(tool).round(6) + 0.0).tolist(), **origin}},
    )


@lru_cache(maxsize=1)
def _urdf_arm(options: EeOptions, joint_count: int, stamp: str) -> Arm:
    assert options.urdf is not None
    return from_urdf(options.urdf, joint_count, options.link)
