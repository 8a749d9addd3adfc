"""The words in which datasets name their features and columns."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache

from fr3ds.schema.groups import Mode

Words = tuple[str, ...]


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


ACTION = _set("action actions")
COMMAND = _set("command commands commanded cmd target desired leader master setpoint")
STATE = _set("observation observations obs state states proprio")
EVENT = _set("reward rewards done dones terminal terminated terminate truncated timeout success successful")

POSITION = _set("pos position positions qpos")
VELOCITY = _set("vel velocity velocities qvel speed twist dq qd qdot")
DELTA = _set("delta deltas rel relative diff")
EFFORT = _set("effort efforts torque torques tau eff load")

JOINT = _set("joint joints jnt j q qpos qvel dq qd a axis arm")
GENERIC = _set("motor motors dim col column feature value s actuator dof") | ACTION | STATE  # they only count columns
# A limb's segments from its base outwards. Robots differ in the order of the joints inside one.
SEGMENTS = tuple("base waist shoulder upperarm elbow forearm wrist hip thigh knee calf ankle".split())  # noqa: SIM905
MOTIONS = _set("pan lift pitch roll yaw flex angle rotate")
ARM = _set("shoulder upperarm elbow forearm wrist")
LEG = _set("leg legs hip thigh knee calf ankle")
WAIST = _set("waist torso spine trunk lift")
NECK = _set("neck head antenna")
BASE = _set("base mobile chassis wheel wheels odom odometry navigate")
DIGITS = ("thumb", "index", "middle", "ring", "pinky", "little")
FINGER_PARTS = _set("joint mcp pip dip flexor proximal intermediate distal bend")
HAND = _set("hand hands effector dexhand")
TOOL = _set("ee eef tcp tool cartesian pose endpose end flange xyz")
WRENCH = _set("wrench force forces ft")
TORQUE = _set("torque torques moment moments")
ROTATION = _set("rot rotation orientation ori orient angular quat quaternion euler rpy rotvec axisangle ortho")
# What a robot's state may hold beside its own motion.
BOOKKEEPING = _set("idx time timestamp stamp sec nsec step tick seq count counter pad padding mode flag") | EVENT
SURROUNDINGS = _set("environment env object obj cube block goal camera extrinsics intrinsics")
SENSORS = _set("imu acc accel acceleration gyro tactile touch temp temperature voltage battery pressure audio")
UNITS = {"deg": "deg", "degree": "deg", "degrees": "deg", "rad": "rad", "radians": "rad", "mm": "mm"}

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]{1,9}|[^\W\dA-Za-z_]+")
_COMPOUNDS = {("axis", "angle"): "axisangle", ("upper", "arm"): "upperarm", ("end", "effector"): "ee"}
_SIDES = {"left": "left", "right": "right", "l": "left", "r": "right"}
_GRIPPER = re.compile("grip|finger|jaw|claw|knuckle|suction", re.IGNORECASE)


@lru_cache(maxsize=4096)
def words(name: str) -> Words:
    """kLeftWrist_1.pos -> k, left, wrist, 1, pos."""
    found: list[str] = []
    for word in map(str.lower, _WORD.findall(name)):
        if found and (found[-1], word) in _COMPOUNDS:
            found[-1] = _COMPOUNDS[found[-1], word]
        else:
            found.append(word)
    return tuple(found)


def has(said: Collection[str], vocabulary: Collection[str]) -> bool:
    return any(word in vocabulary for word in said)


def names_gripper(said: Words) -> bool:
    return any(_GRIPPER.search(word) for word in said)


def is_gripper(name: str) -> bool:
    """Whether a name alone says gripper or hand. Where there is a schema, ask that."""
    said = words(name)
    return names_gripper(said) or (has(said, {*HAND, *DIGITS} - {"index"}) and not has(said, {*ARM, *TOOL, *"xyz"}))


def side_of(said: Words) -> str:
    for position, word in enumerate(said):
        is_matrix_cell = word == "r" and all(other.isdigit() for other in said[position + 1 :]) and position == 0
        if word in _SIDES and not is_matrix_cell:
            return _SIDES[word]
    return ""


def mode_of(said: Words) -> Mode | None:
    if has(said, DELTA):
        return Mode.DELTA
    if has(said, VELOCITY):
        return Mode.VELOCITY
    if has(said, EFFORT) or said[-1:] in (("current",), ("currents",)):
        return Mode.EFFORT
    return None


def identity(said: Words) -> Words:
    """What is left of a name when the words that tell a target from a measurement are gone."""
    ignored = ACTION | COMMAND | STATE | POSITION | {"measured", "actual", "follower", "puppet"}
    return tuple(word for word in said if word not in ignored)


def joint_order(said: Words) -> tuple[int, ...]:
    """Sorts a limb's joints from its base outwards. Unless they are numbered, the joints of one segment are equal."""
    numbers = [int(word) for word in said if word.isdigit()]
    if has(said, SEGMENTS):
        return (_rank(said, SEGMENTS), *numbers)
    if has(said, DIGITS):
        return (_rank(said, DIGITS), *numbers)
    if has(said, ("arm",)) and not numbers:  # the upper arm's twist
        return (SEGMENTS.index("upperarm"),)
    return (len(SEGMENTS), *numbers)


def _rank(said: Words, order: Sequence[str]) -> int:
    return next((rank for rank, word in enumerate(order) if word in said), len(order))
