"""The schema: a dataset's features, cut into groups of columns that mean one thing."""

from collections.abc import Mapping
from enum import StrEnum

from msgspec import Struct

DEG_OR_NORMALISED = "deg or normalised"  # lerobot's motors record either, and within +-100 the numbers cannot tell


class Kind(StrEnum):
    JOINTS = "joints"  # of one arm, leg, waist or neck
    GRIPPER = "gripper"
    HAND = "hand"
    BASE = "base"
    POSE = "pose"  # a position, a rotation, or a position and then a rotation
    WRENCH = "wrench"
    OTHER = "other"


class Limb(StrEnum):
    LEG = "leg"
    WAIST = "waist"
    NECK = "neck"


class Role(StrEnum):
    STATE = "state"  # measured
    ACTION = "action"  # what a policy is to output
    COMMAND = "command"  # what the leader sent, kept beside the action


class Mode(StrEnum):
    ABSOLUTE = "absolute"
    DELTA = "delta"
    VELOCITY = "velocity"
    EFFORT = "effort"


class Rotation(StrEnum):
    XYZW = "xyzw"
    WXYZ = "wxyz"
    ROTVEC = "rotvec"
    EULER = "euler"
    SIX = "6d"  # two axes of the rotation matrix
    MATRIX = "matrix"
    QUATERNION = "quaternion"  # nothing says which column is w
    ANGLES = "angles"  # nothing says whether they are Euler angles or a rotation vector

    @property
    def width(self) -> int:
        return 4 if self.is_quaternion else {"6d": 6, "matrix": 9}.get(self, 3)

    @property
    def is_quaternion(self) -> bool:
        return self in (Rotation.XYZW, Rotation.WXYZ, Rotation.QUATERNION)


class Timing(StrEnum):
    """How a feature behaves between its samples."""

    SMOOTH = "smooth"  # filtered and interpolated; its groups' rotations turn evenly
    HELD = "held"  # the last value stands
    EVENT = "event"  # a flag or a reward, which must survive thinning
    REFERENCE = "reference"  # a row of the task table


class Convention(StrEnum):
    """What an action is."""

    COMMAND = "command"
    ACHIEVED = "achieved"
    RECOVERED = "recovered"
    AUGMENTED = "augmented"
    CURRENT = "current"
    MIXED = "mixed"
    OTHER = "other"  # not a position target, or no state is known to follow it
    NONE = "none"  # there is no action
    UNDECIDED = ""  # nothing moves


class Follower(Struct, frozen=True):
    """The measured columns that follow a group, one for each of its own."""

    feature: str
    columns: tuple[int, ...]


class Group(Struct, frozen=True, omit_defaults=True):
    """Columns are in the order of their meaning (joint 1 first; x, y, z, then the rotation), not of the feature."""

    feature: str
    name: str  # unique in its feature; an action's group is named as the state's that follows it
    kind: Kind
    role: Role
    columns: tuple[int, ...]
    unit: str | None = None  # rad, deg, m, normalised and so on; None if it is not known
    mode: Mode = Mode.ABSOLUTE
    frame: str | None = None
    rotation: Rotation | None = None  # the coding of a pose's last columns
    follower: Follower | None = None
    angular_unit: str | None = None  # of a pose's rotation or a wrench's torques; `unit` is that of the first columns
    limb: Limb | None = None  # what a group of joints is, if it is no arm

    @property
    def is_arm(self) -> bool:
        return self.kind is Kind.JOINTS and self.limb is None


class Schema(Struct, frozen=True):
    groups: tuple[Group, ...] = ()
    timing: Mapping[str, Timing] = {}  # by feature; every feature that is neither a camera nor an index has one
    names: Mapping[str, tuple[str, ...]] = {}  # the columns it was made for, so that a stored one is known to be stale

    def of(self, role: Role, *kinds: Kind) -> list[Group]:
        """The groups in this role, of these kinds or of any."""
        return [group for group in self.groups if group.role is role and (not kinds or group.kind in kinds)]

    def in_feature(self, key: str) -> list[Group]:
        return [group for group in self.groups if group.feature == key]


def units_differ(first: str | None, second: str | None) -> bool:
    """Whether two units are known to be different ones."""
    if first is None or second is None:
        return False
    if DEG_OR_NORMALISED in (first, second):
        return not {first, second} <= {DEG_OR_NORMALISED, "deg", "normalised"}
    return first != second
