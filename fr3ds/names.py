"""The names of dataset features and their columns."""

import re

STATE = "observation.state"
COMMAND = "observation.commanded_state"
ACTION = "action"
ACTION_EE = "action_ee"
EE_POSE = "observation.ee_pose"
VELOCITY = "observation.velocity"
EFFORT = "observation.effort"
WRENCH = "observation.wrench"
SOURCE_ACTION = "source_action"
SOURCE_TIME = "source_time"
IMAGE_PREFIX = "observation.images."

# A gripper command recorded without the arm's. It goes into `action` and is not written itself.
GRIPPER_COMMAND = "gripper_command"

NO_TASK = "unspecified task"

AUGMENTED = "augmented"  # the convention of an action with synthetic noise on it

GRIPPER = "gripper.pos"
POSE_COLUMNS = ("x", "y", "z", "qx", "qy", "qz", "qw")
POSE_UNITS = ("m", "m", "m", "1", "1", "1", "1")
WRENCH_COLUMNS = ("fx", "fy", "fz", "mx", "my", "mz")
WRENCH_UNITS = ("N", "N", "N", "N m", "N m", "N m")
EE_DELTA_COLUMNS = ("dx", "dy", "dz", "drx", "dry", "drz")


def joint_names(count: int, quantity: str = "pos", prefix: str = "") -> tuple[str, ...]:
    return tuple(f"{prefix}joint{number}.{quantity}" for number in range(1, count + 1))


def is_gripper(column: str) -> bool:
    return re.search("grip|finger|jaw", column, re.IGNORECASE) is not None


def camera_name(key: str) -> str:
    return key.removeprefix(IMAGE_PREFIX)


def joint_units(columns: tuple[str, ...]) -> tuple[str, ...]:
    return tuple("0 open, 1 closed" if is_gripper(column) else "rad" for column in columns)
