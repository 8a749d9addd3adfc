"""Franka's published geometry, shared by the Panda and the FR3."""

import re

# Modified Denavit-Hartenberg rows: a (m), d (m), alpha (degrees).
DH_ROWS = (
    (0.0, 0.333, 0),
    (0.0, 0.0, -90),
    (0.0, 0.316, 90),
    (0.0825, 0.0, 90),
    (-0.0825, 0.384, -90),
    (0.0, 0.0, 90),
    (0.088, 0.0, 90),
)
JOINT_COUNT = len(DH_ROWS)
FLANGE_OFFSET = 0.107  # m along joint 7's axis
HAND_OFFSET = 0.1034  # m, flange to the Franka Hand's fingertips
HAND_TURN = -45.0  # degrees about the same axis


def is_franka(robot: str | None) -> bool:
    return re.search("fr3|panda|franka", robot or "", re.IGNORECASE) is not None
