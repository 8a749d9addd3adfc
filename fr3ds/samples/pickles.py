"""Synthetic recordings in upstream GELLO's per-frame pickles."""

import pickle
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Literal

import numpy as np

from fr3ds.samples.collector import hand_poses
from fr3ds.samples.images import card, depth_card
from fr3ds.samples.teleop import Teleop

START = datetime(2026, 3, 4, 10, 0, 0)


def write_pickle_episode(
    folder: Path,
    teleop: Teleop,
    *,
    driver: Literal["panda", "fr3"] = "fr3",
    size: tuple[int, int] | None = (120, 160),
    jitter: float = 0.2,
    seed: int = 0,
) -> Path:
    """Each frame's time is off its tick by up to `jitter` of a tick. The drivers' quirks are kept."""
    folder.mkdir(parents=True, exist_ok=True)
    ticks = np.arange(len(teleop.state))
    moments = ticks + np.random.default_rng(seed).uniform(-jitter, jitter, len(ticks)) * (ticks > 0)
    state = np.column_stack([np.interp(moments, ticks, column) for column in teleop.state.T])
    velocities = np.gradient(state, moments / teleop.fps, axis=0)
    positions, rotations = hand_poses(state[:, :7])
    poses = np.hstack([positions, rotations.as_quat()])
    if driver == "panda":
        state[:, 7] = 1 - state[:, 7]
        velocities, poses = state, np.zeros_like(poses)
    for tick in ticks.tolist():
        frame: dict[str, Any] = {
            "joint_positions": state[tick],
            "joint_velocities": velocities[tick],
            "ee_pos_quat": poses[tick],
            "gripper_position": state[tick, 7:],
            "control": teleop.command[tick].astype(np.float64),
        }
        if size:
            frame |= {"base_rgb": card(tick, *size), "wrist_rgb": card(tick, *size, 64)}
            frame["wrist_depth"] = depth_card(tick, *size)[..., None]
        name = (START + timedelta(seconds=moments[tick] / teleop.fps)).isoformat()
        (folder / f"{name}.pkl").write_bytes(pickle.dumps(frame))
    return folder
