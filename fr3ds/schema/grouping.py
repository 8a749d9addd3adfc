"""Gather one feature's columns into groups, with their units."""

from collections.abc import Collection, Sequence

import numpy as np
from msgspec.structs import replace

from fr3ds.schema import numbers
from fr3ds.schema import vocabulary as v
from fr3ds.schema.axes import rotation_of
from fr3ds.schema.columns import Column, Part
from fr3ds.schema.evidence import Described, Sample
from fr3ds.schema.groups import Follower, Group, Kind, Limb, Mode, Role, Rotation

_LIMBS = {Part.LEG: Limb.LEG, Part.WAIST: Limb.WAIST, Part.NECK: Limb.NECK}
MIN_UNNAMED_JOINTS = 5  # fewer unnamed columns are as likely a position, so their size proves no unit


def groups_of(columns: list[Column], feature: Described, robot: str | None, sample: Sample | None) -> list[Group]:
    gathered: dict[object, list[Column]] = {}
    for column in columns:
        follower = column.partner.feature if column.partner and column.part is not Part.POSE else None
        gathered.setdefault((column.label, column.part, column.owner, column.mode, follower), []).append(column)
    labels = [members[0].label for members in gathered.values()]
    groups = []
    for members in gathered.values():
        # A target takes the order of its follower, if that has names to order by.
        is_followed = all(column.partner and column.partner.is_named for column in members)
        members.sort(key=lambda column: column.partner.order if is_followed and column.partner else column.order)
        label = members[0].label
        name = label if label and labels.count(label) == 1 else _name(members[0])
        group = _group(name, members, feature)
        groups.append(_with_numbers(group, members, robot, sample) if sample else group)
    return sorted(groups, key=lambda group: min(group.columns))


def with_unique_names(groups: Sequence[Group], reserved: Collection[str] = ()) -> list[Group]:
    """One feature's groups. Positions that a state follows keep the plain name."""
    taken, named = set(reserved), {}
    for group in sorted(groups, key=lambda g: (g.mode is not Mode.ABSOLUTE, g.follower is None, -len(g.columns))):
        options = [group.name, *(f"{group.name}_{number}" for number in range(2, len(taken) + 3))]
        if group.mode is not Mode.ABSOLUTE:
            options.insert(1, f"{group.name}_{group.mode}")
        named[group] = next(name for name in options if name not in taken)
        taken.add(named[group])
    return [replace(group, name=named[group]) for group in groups]


def _name(column: Column) -> str:
    if column.part is Part.ARM and "arm" in v.words(column.owner):
        return column.owner
    return f"{column.owner}_{column.part}" if column.owner else str(column.part)


def _group(name: str, members: list[Column], feature: Described) -> Group:
    first = members[0]
    kind = Kind.JOINTS if first.part is Part.ARM or first.part in _LIMBS else Kind(first.part)
    partners = [column.partner for column in members if column.partner]
    follower = None
    if len(partners) == len(members) and len({partner.feature for partner in partners}) == 1:
        follower = Follower(partners[0].feature, tuple(partner.index for partner in partners))
    angular = [column for column in members if column.axis and column.axis.angular]
    linear = [column for column in members if column not in angular]
    return Group(
        first.feature,
        name,
        kind,
        first.role,
        tuple(column.index for column in members),
        unit=_stated_unit(linear or angular, feature),
        mode=first.mode,
        frame=feature.frame if kind in (Kind.POSE, Kind.WRENCH, Kind.BASE) else None,
        rotation=rotation_of([column.axis for column in members if column.axis]) if kind is Kind.POSE else None,
        follower=follower,
        angular_unit=_stated_unit(angular, feature),
        limb=_LIMBS.get(first.part),
    )


def _stated_unit(members: list[Column], feature: Described) -> str | None:
    """The unit that all these columns are said to have."""
    stated = feature.units if feature.units and (len(feature.units),) == feature.shape else None
    units = set()
    for column in members:
        is_position = column.mode in (Mode.ABSOLUTE, Mode.DELTA)
        in_name = next((v.UNITS[word] for word in column.name + column.context if word in v.UNITS), None)
        units.add((stated and stated[column.index]) or (in_name if is_position else None))
    return units.pop() if len(units) == 1 else None


def _with_numbers(group: Group, members: list[Column], robot: str | None, sample: Sample) -> Group:
    values = sample.take(group.feature, group.columns) if group.kind in (Kind.JOINTS, Kind.POSE) else None
    if values is None:
        return group
    if group.mode is Mode.ABSOLUTE and (mode := _proven_rate(group, members, sample)):
        group = replace(group, mode=mode, follower=None)
    if group.rotation is Rotation.QUATERNION and group.mode is Mode.DELTA:  # a small turn has w near 1
        scalar = np.flatnonzero(np.median(np.abs(values[:, -4:]), axis=0) > 0.95).tolist()
        if scalar in ([0], [3]):
            group = replace(group, rotation=Rotation.WXYZ if scalar == [0] else Rotation.XYZW)
    if group.mode is not Mode.ABSOLUTE:
        return group
    if group.rotation and group.rotation.width == 3 and group.angular_unit is None:
        unit = numbers.angle_unit(values[:, -3:])
        return replace(group, angular_unit=unit, unit=unit if len(members) == 3 else group.unit)
    is_described = len(members) >= MIN_UNNAMED_JOINTS or not any(column.assumed for column in members)
    if group.is_arm and group.unit is None and is_described:
        return replace(group, unit=numbers.joint_unit(values, robot))
    return group


def _proven_rate(group: Group, members: list[Column], sample: Sample) -> Mode | None:
    """`x y z` and `motor_0` name a step as often as a position, so there the numbers decide."""
    if group.kind is Kind.POSE:
        members = [column for column in members if column.axis and not column.axis.angular]
    elif not all(column.assumed and not column.is_named for column in members):
        return None
    sent = sample.take(group.feature, [column.index for column in members])
    if sent is None or group.role is Role.STATE:
        return None
    partners = [column.partner for column in members if column.partner]
    if len(partners) != len(members) or len({partner.feature for partner in partners}) != 1:
        # No tool works about the origin of its frame on all three axes.
        is_step = group.kind is Kind.POSE and len(members) == 3 and numbers.swings_about_zero(sent).all()
        return Mode.DELTA if is_step else None
    measured = sample.take(partners[0].feature, [partner.index for partner in partners])
    if measured is None:
        return None
    mode = numbers.rate_mode(sent, measured, sample)
    return mode or (Mode.DELTA if group.kind is Kind.POSE and numbers.is_centred(sent, measured) else None)
