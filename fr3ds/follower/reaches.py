"""Synthetic teleoperation of an FR3's joints: a leader's reaches, and the follower's response to them."""

from typing import NamedTuple

import numpy as np

from fr3ds.arrays import Array
from fr3ds.follower.filter import respond
from fr3ds.follower.parameters import CASE_STUDY, JointFilter

HOME = np.array([0.0, -0.2, 0.0, -2.3, 0.0, 2.1, 0.8])  # rad
ENCODER_STEP = 2 * np.pi / 4096  # rad; the leader's servos count this finely


class Reaches(NamedTuple):
    leader: Array  # (T, 7) rad
    joints: Array  # (T, 7) rad, as measured
    number: Array  # (T,) of the reach that is under way


def reaches(
    frames: int, seed: int, fps: float = 20, follower: JointFilter = CASE_STUDY, noise: float = 2e-5, span: float = 0.25
) -> Reaches:
    """Minimum-jerk reaches between poses within `span` rad of home, with a hand's tremor and `noise` rad on the sensor."""
    random = np.random.default_rng(seed)
    times = np.arange(frames) / fps
    count = int(times[-1]) + 2
    arrivals = np.concatenate([[0], np.cumsum(random.uniform(1.0, 1.8, count))])
    poses = HOME + random.uniform(-span, span, (count + 1, 7))
    reach = np.searchsorted(arrivals, times, side="right") - 1
    share = ((times - arrivals[reach]) / np.diff(arrivals)[reach])[:, None]
    leader = poses[reach] + (poses[reach + 1] - poses[reach]) * share**3 * (10 - 15 * share + 6 * share**2)
    leader += 0.002 * np.sin(2 * np.pi * times[:, None] * random.uniform(2, 6, 7))
    leader = np.round(leader / ENCODER_STEP) * ENCODER_STEP
    return Reaches(leader, respond([follower] * 7, leader, fps) + random.normal(0, noise, leader.shape), reach)
