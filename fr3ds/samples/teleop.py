"""A synthetic teleoperated FR3: a leader's reaches, and the follower's response to them."""

from dataclasses import dataclass

import numpy as np

from fr3ds.arrays import Array
from fr3ds.follower.filter import respond
from fr3ds.follower.parameters import CASE_STUDY, JointFilter
from fr3ds.follower.reaches import reaches

GRASP_WIDTH = 0.6  # where the closing gripper meets the object


@dataclass(frozen=True)
class Teleop:
    """(T, 8) float32: seven joints in rad, then the gripper from 0 (open) to 1 (closed)."""

    command: Array
    state: Array
    fps: float


def teleoperate(
    frames: int, seed: int, fps: float = 20, follower: JointFilter = CASE_STUDY, noise: float = 2e-5, span: float = 0.25
) -> Teleop:
    """`reaches`, with a gripper that closes for two in every four."""
    leader, joints, reach = reaches(frames, seed, fps, follower, noise, span)
    grip = (reach % 4 >= 2).astype(float)[:, None]
    fingers = respond([JointFilter(wn=12)], grip * GRASP_WIDTH, fps)
    return Teleop(np.hstack([leader, grip]).astype(np.float32), np.hstack([joints, fingers]).astype(np.float32), fps)
