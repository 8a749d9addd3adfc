"""Synthetic HDF5 files in the FR3 collector's two layouts."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import h5py
import numpy as np
from scipy.spatial.transform import Rotation

from fr3ds.arrays import Array
from fr3ds.kinematics.arm import franka
from fr3ds.samples.images import card, depth_card
from fr3ds.samples.teleop import Teleop
from fr3ds.signals.motion import next_state

TASK = "pick up the cup and place it on the bowl"
CAMERAS = {"agentview": 160, "eye_in_hand": 64}  # with the grey of each one's cards

Footage = Callable[[int, str, int], Array]  # episode, camera, frames -> (frames, H, W, 3)


def write_collector_file(
    path: Path,
    episodes: Sequence[Teleop],
    *,
    scene: bool = False,
    size: tuple[int, int] | None = (120, 160),
    footage: Footage | None = None,
    commands: bool = True,
    depth: bool = False,
    compression: str | None = "lzf",
    task: str = TASK,
) -> Path:
    """Images are `footage`, or else cards of `size` (height, width); a size of None gives no cameras."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        if scene:
            file.create_group("metadata").attrs["scene_id"] = "S000"
        else:
            attributes = file.create_group("data").attrs
            attributes["problem_info"] = json.dumps({"language_instruction": f'"{task}"'})
            attributes["env_args"] = json.dumps({"env_kwargs": {"robot": "fr3_gello_real"}})
        for number, teleop in enumerate(episodes):
            group = file.create_group(f"episode_{number:03d}" if scene else f"data/demo_{number}")
            group.attrs.update(action_space="joint_absolute", gripper_action_convention="01", success=True)
            if scene:
                group.attrs.update(instruction=task, quality_status="success")
            _write_motion(group, teleop, commands, clock=scene or teleop.fps != 20)
            frames = range(len(teleop.state))
            if not size:
                continue
            for camera, grey in CAMERAS.items():
                images = footage(number, camera, len(frames)) if footage else [card(n, *size, grey) for n in frames]
                group.create_dataset(f"obs/{camera}_rgb", data=np.asarray(images), compression=compression)
            if depth:
                maps = np.array([depth_card(n, *size) for n in frames])
                group.create_dataset("obs/agentview_depth", data=maps, compression=compression, shuffle=True)
    return path


def hand_poses(joints: Array) -> tuple[Array, Rotation]:
    """(T, 7) rad -> the Franka Hand's (T, 3) positions in m and its rotations, in the base frame."""
    poses = franka().last_joint_poses(joints) @ franka().tool
    return poses[:, :3, 3], Rotation.from_matrix(poses[:, :3, :3])


def _write_motion(group: h5py.Group, teleop: Teleop, commands: bool, clock: bool) -> None:
    state, command = teleop.state, teleop.command
    positions, rotations = hand_poses(state[:, :7])
    group["obs/joint_states"], group["obs/gripper_states"] = state[:, :7], state[:, 7:]
    group["obs/ee_states"] = np.hstack([positions, rotations.as_rotvec()]).astype(np.float32)
    if commands:
        group["obs/commanded_joint_states"], group["obs/commanded_gripper_states"] = (command[:, :7], command[:, 7:])
    group["actions"] = command if commands else np.hstack([next_state(state[:, :7]), command[:, 7:]])
    if clock:
        group["obs/timestamp"] = 1.7e9 + np.arange(len(state)) / teleop.fps
