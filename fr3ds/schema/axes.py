"""The columns of poses and wrenches: which axis each is, and how a rotation is coded."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from fr3ds.schema import vocabulary as v
from fr3ds.schema.groups import Mode, Rotation


class Axis(NamedTuple):
    angular: bool
    place: int  # x, y, z, w are 0 to 3
    coding: Rotation | None = None  # where the name says
    mode: Mode | None = None


_LETTERS = re.compile(r"(?P<rate>[dv])?(?P<what>[rqwfmt])?(?P<axis>[xyzw])")
_ANGLES = re.compile(r"(?P<rate>[dv])?(?P<angle>roll|pitch|yaw|theta)")
_PLACES = {"roll": 0, "pitch": 1, "yaw": 2, "theta": 2}
_RATES = {"d": Mode.DELTA, "v": Mode.VELOCITY}


def coding_of(said: v.Words) -> Rotation | None:
    if v.has(said, ("xyzw", "wxyz")):
        return Rotation.XYZW if "xyzw" in said else Rotation.WXYZ
    if v.has(said, ("quat", "quaternion")):
        return Rotation.QUATERNION
    if v.has(said, ("euler", "rpy")):
        return Rotation.EULER
    if v.has(said, ("rotvec", "axisangle")):
        return Rotation.ROTVEC
    if ("6", "d") in pairwise(said) and v.has(said, v.ROTATION | {"r"}):
        return Rotation.SIX
    return Rotation.MATRIX if v.has(said, ("matrix", "mat", "rotmat")) else None


def is_load(said: v.Words) -> bool:
    """Whether the name holds fx, mz, ty or the like."""
    return any(re.fullmatch("[fmt][xyz]", word) for word in said)


def axis_of(said: v.Words, context: v.Words) -> Axis | None:
    """The axis that a column's name gives. `context` is its feature's key and label."""
    coding = coding_of(said) or coding_of(context)
    turns = bool(coding_of(said)) or v.has(said, v.ROTATION | {"torque", "moment", "q"})
    if not v.has(said, v.POSITION) and not v.has(context, v.POSITION | {"pose", "xyz", "force", "wrench"}):
        turns = turns or v.has(context, v.ROTATION | {"torque"})
    for word in reversed(said):
        if found := _LETTERS.fullmatch(word):
            what, place = found["what"], "xyzw".index(found["axis"])
            own = Rotation.QUATERNION if what == "q" or "q" in said or place == 3 else coding
            if what in ("r", "w"):
                own = own or Rotation.ROTVEC
            angular = turns or place == 3 or what not in (None, "f")
            return Axis(angular, place, own if angular else None, _RATES.get(found["rate"]))
        if found := _ANGLES.fullmatch(word):
            return Axis(True, _PLACES[found["angle"]], coding or Rotation.EULER, _RATES.get(found["rate"]))
    numbers = [int(word) for word in said if word.isdigit()]
    if numbers and (coding_of(said) or v.has(said, v.ROTATION)) and not v.has(said, v.JOINT):
        return Axis(True, 10 + numbers[-1], coding_of(said))
    if len(said) >= 2 and said[-2] == "r" and re.fullmatch("[0-3]{2}", said[-1]):
        return Axis(True, 10 + numbers[-1], Rotation.MATRIX)
    return None


def axes_by_width(width: int, context: v.Words) -> list[Axis] | None:
    """The axes of a pose whose columns have no names, or None if no usual pose is so wide."""
    coding = coding_of(context)
    only_turns = (coding or v.has(context, v.ROTATION)) and not v.has(context, v.POSITION | {"pose", "xyz"})
    linear = 0 if only_turns or width == 4 else min(width, 3)
    if width < 2 or width - linear not in (0, 3, 4, 6, 9):
        return None
    return [Axis(False, n) for n in range(linear)] + [Axis(True, 10 + n, coding) for n in range(width - linear)]


def rotation_of(axes: Sequence[Axis]) -> Rotation | None:
    """The coding of the angular ones among a pose's axes, which are in the order of their places."""
    angular = [axis for axis in axes if axis.angular]
    stated = [axis.coding for axis in angular if axis.coding and axis.coding.width == len(angular)]
    if len(angular) == 4 and [axis.place for axis in angular] == [0, 1, 2, 3]:
        return Rotation.XYZW
    by_width = {3: Rotation.ANGLES, 4: Rotation.QUATERNION, 6: Rotation.SIX, 9: Rotation.MATRIX}
    return stated[0] if stated else by_width.get(len(angular))
