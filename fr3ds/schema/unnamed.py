"""What the numbers say of columns that no word describes."""

import re

from fr3ds.schema import numbers
from fr3ds.schema import vocabulary as v
from fr3ds.schema.axes import Axis
from fr3ds.schema.columns import Column, Part
from fr3ds.schema.evidence import Sample
from fr3ds.schema.groups import Mode, Role

_JOINTS_OF_ROBOTS = {
    7: "panda|franka|fr3|iiwa|sawyer|xarm7",
    6: r"ur\d|aloha|viperx|widowx|piper|yam|xarm6",
    5: "so-?_?10[01]|koch",
}


def read_numbers(columns: list[Column], sample: Sample) -> None:
    """Find the counters, switches and quaternions among one feature's columns."""
    if not any(column.assumed and column.part is Part.ARM for column in columns):
        return
    values = sample.take(columns[0].feature, range(len(columns)))
    if values is None:
        return
    for column in columns:
        if column.assumed and column.part is Part.ARM:
            if numbers.is_counter(values[:, column.index], sample):
                column.part, column.assumed = Part.OTHER, False
            elif numbers.is_switch(values[:, column.index]):
                column.part = Part.GRIPPER
    ordered = sorted(columns, key=lambda column: column.order)
    poses = 0
    for start in range(len(ordered) - 6):
        pose = ordered[start : start + 7]
        is_open = all(column.assumed and column.part is Part.ARM and not column.is_named for column in pose)
        if is_open and numbers.is_quaternion(values[:, [column.index for column in pose[3:]]]):
            poses += 1
            _make_pose(pose, f"arm_{poses}" if poses > 1 else "")


def find_numbered_grippers(columns: list[Column], robot: str | None) -> None:
    """An SO-100 has five joints, so one called joint 6 is its gripper, unless another column is."""
    if _joint_count(robot) != 5:
        return
    gripping = {(column.role, column.owner) for column in columns if column.part is Part.GRIPPER}
    arms: dict[object, list[Column]] = {}
    for column in columns:
        is_described = column.is_named or not column.assumed
        if column.part is Part.ARM and is_described and (column.role, column.owner) not in gripping:
            arms.setdefault((column.feature, column.label, column.owner, column.mode), []).append(column)
    for arm in arms.values():
        last = max(arm, key=lambda column: column.order)
        if len(arm) == 6 and not v.has(last.name, v.SEGMENTS):
            last.part, last.assumed = Part.GRIPPER, False


def split_arms(columns: list[Column], robot: str | None) -> None:
    """Unnamed joints, a gripper, as many joints again and a gripper are two arms. A known arm's extra column is its gripper."""
    ordered = sorted((c for c in columns if c.assumed and not c.is_named and not c.label), key=lambda c: c.order)
    joints = _joint_count(robot)
    if joints and len(ordered) in (joints + 1, 2 * joints + 2) and all(column.part is Part.ARM for column in ordered):
        for column in ordered[joints :: joints + 1]:
            column.part = Part.GRIPPER
    parts = [column.part for column in ordered]
    half = len(parts) // 2
    if half > 3 and parts[:half] == parts[half:] and parts[0] is Part.ARM and parts[half - 1] is Part.GRIPPER:
        for position, column in enumerate(ordered):
            column.owner = f"arm_{1 + position // half}"


def follow_partners(targets: list[Column]) -> None:
    """An unnamed target is whatever its unnamed follower has turned out to be."""
    for column in targets:
        if column.assumed and column.partner and column.partner.assumed and not column.partner.is_named:
            column.part, column.owner = column.partner.part, column.partner.owner


def explain_unfollowed(targets: list[Column], states: list[Column], robot: str | None, sample: Sample) -> None:
    """Unnamed targets that no state follows are the rates of the state's first columns, or else unknown."""
    left = [c for c in targets if c.assumed and c.part is Part.ARM and c.partner is None and c.mode is Mode.ABSOLUTE]
    left.sort(key=lambda column: column.order)
    sent = sample.take(left[0].feature, [column.index for column in left]) if left else None
    if sent is None or not states:
        return
    if len(left) == 6 and _joint_count(robot) == 7 and all(c.partner is None for c in targets[:6]):
        _make_pose(left, "")  # too few to be its joints
        if left[0].role is Role.ACTION and numbers.swings_about_zero(sent[:, :3]).all():
            for column in left:
                column.mode = Mode.DELTA
        return
    for part in (Part.ARM, Part.POSE):
        first = next((column.feature for column in states if column.part is part), None)
        measured = sorted((c for c in states if c.part is part and c.feature == first), key=lambda c: c.order)
        width = min(len(left), len(measured), 3 if part is Part.POSE else len(left))
        values = sample.take(first, [column.index for column in measured[:width]]) if first else None
        mode = None if values is None else numbers.rate_mode(sent[:, :width], values, sample)
        if mode and (part is Part.ARM or len(left) in (3, 6, 7)):
            if part is Part.POSE:
                _make_pose(left, measured[0].owner)
            for column in left:
                column.mode = mode
            return
    for column in left:
        column.part = Part.OTHER


def _joint_count(robot: str | None) -> int | None:
    found = (count for count, names in _JOINTS_OF_ROBOTS.items() if re.search(names, robot or "", re.IGNORECASE))
    return next(found, None)


def _make_pose(columns: list[Column], owner: str) -> None:
    for position, column in enumerate(columns):
        column.part, column.owner = Part.POSE, owner
        column.axis = Axis(False, position) if position < 3 else Axis(True, 10 + position)
