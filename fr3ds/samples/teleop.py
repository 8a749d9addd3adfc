"""A synthetic teleoperated FR3: a leader's reaches, and the follower's response to them."""

from dataclasses import dataclass

import numpy as np

from fr3ds.episode import Array
from fr3ds.follower.filter import respond
from fr3ds.follower.parameters import CASE_STUDY, JointFilter

HOME = np.array([0.0, -0.2, 0.0, -2.3, 0.0, 2.1, 0.8])  # rad
ENCODER_STEP = 2 * np.pi / 4096  # rad; the leader's servos count this finely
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
    """Minimum-jerk reaches between poses within `span` rad of home, with a hand's tremor and `noise` rad on the sensor."""
    random = np.random.default_rng(seed)
    times = np.arange(frames) / fps
    reaches = int(times[-1]) + 2
    arrivals = np.concatenate([[0], np.cumsum(random.uniform(1.0, 1.8, reaches))])
    poses = HOME + random.uniform(-span, span, (reaches + 1, 7))
    reach = np.searchsorted(arrivals, times, side="right") - 1
    share = ((times - arrivals[reach]) / np.diff(arrivals)[reach])[:, None]
    leader = poses[reach] + (poses[reach + 1] - poses[reach]) * share**3 * (10 - 15 * share + 6 * share**2)
    leader += 0.002 * np.sin(2 * np.pi * times[:, None] * random.uniform(2, 6, 7))
    leader = np.round(leader / ENCODER_STEP) * ENCODER_STEP
    joints = respond([follower] * 7, leader, fps) + random.normal(0, noise, leader.shape)
    grip = (reach % 4 >= 2).astype(float)[:, None]
    fingers = respond([JointFilter(wn=12)], grip * GRASP_WIDTH, fps)
    return Teleop(np.hstack([leader, grip]).astype(np.float32), np.hstack([joints, fingers]).astype(np.float32), fps)
