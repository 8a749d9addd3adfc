"""What each column is, as far as its name, its feature's key and modality.json say."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from fr3ds.schema import vocabulary as v
from fr3ds.schema.axes import Axis, axes_by_width, axis_of, coding_of, is_load
from fr3ds.schema.evidence import Described
from fr3ds.schema.groups import Mode, Role
from fr3ds.schema.modality import Segment

_NOT_MOTION = v.BOOKKEEPING | v.SURROUNDINGS | v.SENSORS


class Part(StrEnum):
    ARM = "arm"
    LEG = "leg"
    WAIST = "waist"
    NECK = "neck"
    GRIPPER = "gripper"
    HAND = "hand"
    BASE = "base"
    POSE = "pose"
    WRENCH = "wrench"
    OTHER = "other"


_CHAINS = (Part.ARM, Part.LEG, Part.WAIST, Part.NECK)


@dataclass(eq=False)
class Column:
    feature: str
    index: int
    role: Role
    name: v.Words = ()
    label: str = ""  # of its entry in modality.json
    context: v.Words = ()  # the words of that entry and of the feature's key
    part: Part = Part.OTHER
    owner: str = ""  # left, right, or another prefix that tells several arms apart
    mode: Mode = Mode.ABSOLUTE
    axis: Axis | None = None
    assumed: bool = False  # no word says what it is
    partner: "Column | None" = None  # the measured column that follows it

    @property
    def is_named(self) -> bool:
        """`motor_3` only counts."""
        return not all(word.isdigit() or word in v.GENERIC for word in self.name)

    @property
    def order(self) -> tuple[tuple[int, ...], v.Words, int]:
        """Its place in its group. Where the name leaves that open, as within a wrist, the place in the feature counts."""
        if self.axis:
            return (self.axis.angular, self.axis.place), self.name, self.index
        is_unordered = self.assumed and not any(word.isdigit() for word in self.name)
        if self.part not in _CHAINS and not is_unordered:
            return v.joint_order(self.name), self.name, self.index
        return () if is_unordered else v.joint_order(self.name), (), self.index


def read_columns(key: str, feature: Described, role: Role, segments: Sequence[Segment]) -> list[Column]:
    names = feature.column_names or ("",) * feature.shape[0]
    context = tuple(word for word in v.words(key) if word not in v.STATE | v.ACTION | v.COMMAND)
    columns = [Column(key, index, role, v.words(name), context=context) for index, name in enumerate(names)]
    for segment in segments:
        label = v.words(segment.label)
        for column in (columns[index] for index in segment.columns):
            column.context = (*label, *v.words(segment.remarks), *context)
            if len(segment.columns) == 1 and axis_of(label, ()):  # an entry for each of x, y, z and so on
                column.name, column.context = label, column.context[len(label) :]
            else:
                column.label = segment.label
    for column in columns:
        _read(column)
    for entry in {column.label for column in columns}:
        alike = [column for column in columns if column.label == entry]
        _place_unnamed_axes(alike)
        _settle_unknown(alike)
    _find_owners(columns)
    _tell_arms_from_bodies(columns)
    _tell_hands_from_grippers(columns)
    return columns


def find_torques(features: Mapping[str, list[Column]]) -> None:
    """Beside a feature of three forces, one of three torques is the rest of the wrench, and not three joints' effort."""
    triples = [columns for columns in features.values() if len(columns) == 3]
    if not any(all(column.part is Part.WRENCH for column in columns) for columns in triples):
        return
    for columns in triples:
        context = columns[0].context
        if v.has(context, v.TORQUE) and not v.has(context + columns[0].name, v.JOINT | v.GENERIC):
            for column in columns:
                place = own.place if (own := axis_of(column.name, ())) else column.index
                column.part, column.mode, column.assumed = Part.WRENCH, Mode.ABSOLUTE, False
                column.axis = Axis(True, place)


def _read(column: Column) -> None:
    name, context = column.name, column.context
    axis = axis_of(name, context)
    setting = _part_of(context, None)
    part = _part_of(name, axis) if column.is_named else None
    if part in (Part.OTHER, Part.WRENCH) and v.mode_of(context) is Mode.EFFORT and setting is not Part.WRENCH:
        part = Part.WRENCH if axis else None  # a joint's pressure or force is its effort
    if setting is Part.OTHER or (part is Part.POSE and setting in (Part.WRENCH, Part.BASE, Part.NECK, Part.WAIST)):
        part = setting
    elif part is Part.ARM and not v.has(name, v.ARM) and setting not in (None, Part.POSE, Part.WRENCH):
        part = setting  # joint_1 of a hand
    column.assumed = part is None and setting is None
    column.part = part or setting or Part.ARM
    column.axis = axis if column.part in (Part.POSE, Part.WRENCH, Part.BASE) else None
    column.owner = v.side_of(name) or v.side_of(context)
    column.mode = v.mode_of(name) or (column.axis and column.axis.mode) or v.mode_of(context) or Mode.ABSOLUTE
    if column.part is Part.WRENCH:
        column.mode = Mode.ABSOLUTE
    elif column.part is Part.GRIPPER and v.has(name, ("force",)):
        column.mode = Mode.EFFORT
    elif column.part is Part.GRIPPER and column.is_named and column.mode is Mode.DELTA:
        column.mode = v.mode_of(name) or Mode.ABSOLUTE  # a gripper stays a position beside a delta pose
    if column.part is Part.BASE:
        column.owner = ""  # the left wheel


def _part_of(said: v.Words, axis: Axis | None) -> Part | None:
    is_finger = v.has(said, set(v.DIGITS) - {"index"}) or ("index" in said and _is_index_finger(said))
    if v.has(said, _NOT_MOTION) or said == ("t",) or said[-1:] == ("id",):
        return Part.OTHER
    if not is_finger and (v.has(said, ("index", "episode")) or v.identity(said) == ("frame",)):
        return Part.OTHER
    grips = is_finger or v.names_gripper(said)
    is_joint = v.has(said, ("joint", "joints"))
    if is_load(said) or (axis and v.has(said, v.WRENCH | {"torque", "moment"}) and not v.has(said, v.SEGMENTS)):
        return Part.WRENCH
    if v.has(said, v.WRENCH) and not grips and not is_joint:
        return Part.WRENCH
    is_cartesian = axis is not None and (axis.coding is None or axis.coding.width > 3 or v.has(said, v.TOOL))
    if grips and not (is_cartesian and not is_finger) and "pose" not in said:
        return Part.HAND if is_finger else Part.GRIPPER
    if v.has(said, v.ARM) and not is_cartesian and not v.has(said, ("pose", "quat")):
        return Part.ARM
    for part, vocabulary in ((Part.LEG, v.LEG), (Part.NECK, v.NECK), (Part.WAIST, v.WAIST), (Part.BASE, v.BASE)):
        if v.has(said, vocabulary) and not v.has(said, v.TOOL - {"pose"}):
            return part
    if not is_joint and (v.has(said, v.TOOL) or (axis and (is_cartesian or "arm" not in said or axis.mode))):
        return Part.POSE
    if v.has(said, v.HAND):
        return Part.GRIPPER
    if not is_joint and (coding_of(said) or v.has(said, ("orientation",))):
        return Part.POSE
    if v.has(said, ("linear", "angular")) and v.has(said, v.VELOCITY):
        return Part.BASE
    counted = any(word.isdigit() for word in said)
    return Part.ARM if v.has(said, v.JOINT if counted else v.JOINT - {"a", "j", "axis"}) else None


def _is_index_finger(said: v.Words) -> bool:
    return bool(v.side_of(said)) or v.names_gripper(said) or v.has(said, v.HAND | v.FINGER_PARTS)


def _place_unnamed_axes(columns: list[Column]) -> None:
    """A pose or wrench whose columns are only counted is read by its width."""
    for part, owner in {(column.part, column.owner) for column in columns}:
        members = [c for c in columns if (c.part, c.owner) == (part, owner)]
        blank = sorted((c for c in members if c.axis is None), key=lambda column: column.order)
        if part not in (Part.POSE, Part.WRENCH) or not blank:
            continue
        axes = axes_by_width(len(blank), (*blank[0].context, *blank[0].name))
        fits = part is Part.POSE or len(blank) in (3, 6)
        for position, column in enumerate(blank):
            if axes and fits:
                column.axis = axes[position]
            elif part is Part.POSE and len(members) == 1 and not v.has(column.context, v.TOOL | v.ROTATION):
                column.part, column.assumed = Part.ARM, True  # a joint called tool
            else:
                column.part = Part.OTHER


def _settle_unknown(columns: list[Column]) -> None:
    """A rig's own names are its joints, but a stray name beside a whole arm or pose is not."""
    unknown = [column for column in columns if column.assumed]
    known = sum(column.part in (Part.ARM, Part.POSE) and not column.assumed for column in columns)
    plain = v.POSITION | v.VELOCITY | v.EFFORT | v.DELTA | {"left", "right", "robot", "current"}
    is_motion = all(word in plain for word in columns[0].context)
    for column in unknown:
        is_stray = known >= 3 and known > len(unknown) and not v.has(column.name, v.POSITION)
        if is_stray or not is_motion:
            column.part, column.assumed = Part.OTHER, not column.is_named
    if any(column.assumed and column.is_named for column in unknown):
        for column in columns:  # the names do not give the order of the whole arm
            column.assumed |= column.part is Part.ARM


def _find_owners(columns: list[Column]) -> None:
    """Tell robot0_joint1 from robot1_joint1. A prefix that all share means nothing."""
    owners: set[v.Words] = set()
    for part in (Part.ARM, Part.POSE, Part.WRENCH):
        counts = Counter(_prefix(column) for column in columns if column.part is part and not column.owner)
        prefixes = [prefix for prefix, number in counts.items() if number >= (2 if part is Part.ARM else 3)]
        if len(prefixes) > 1:
            owners.update(prefixes)
    for column in columns:
        matching = [owner for owner in owners if column.name[: len(owner)] == owner]
        if matching and not column.owner and column.part is not Part.OTHER:
            column.owner = "_".join(max(matching))  # of prefixes of one name, the longest is the greatest


def _prefix(column: Column) -> v.Words:
    keywords = (v.JOINT - {"arm", "a"}) | v.ARM | v.TOOL | v.POSITION | v.ROTATION | v.VELOCITY | v.DELTA | v.EFFORT
    keywords |= v.WRENCH | {"motor", "linear", "moment", "axisangle", "r", "matrix", "rotmat", "translation"}
    for position, word in enumerate(column.name):
        if word in keywords or axis_of((word,), ()):
            return column.name[:position]
    return ()


def _tell_arms_from_bodies(columns: list[Column]) -> None:
    """An arm's first joint may be called its waist or base; x, y and theta without z are a mobile base."""
    arms = {column.owner for column in columns if column.part is Part.ARM}
    for column in columns:
        owner = v.side_of(column.name) or column.owner
        if column.part in (Part.WAIST, Part.BASE) and v.has(column.name, ("waist", "base")) and owner in arms:
            is_planar = column.axis is not None and not column.axis.angular
            alike = [c for c in columns if c.part is column.part and c.mode is column.mode]
            if (
                not is_planar
                and not column.label
                and sum(v.side_of(c.name) == v.side_of(column.name) for c in alike) == 1
            ):
                column.part, column.owner, column.axis = Part.ARM, owner, None
    planar = [c for c in columns if c.part is Part.POSE and not c.owner and not v.has(c.name + c.context, v.TOOL)]
    places = sorted(column.axis[:2] for column in planar if column.axis)
    is_flat = places in ([(False, 0), (False, 1), (True, 2)], [(False, 0), (True, 2)])
    if is_flat and (arms or planar[0].mode is Mode.VELOCITY):
        for column in planar:
            column.part = Part.BASE
    twists = {(c.part, c.owner) for c in columns if c.axis and c.axis.mode and not c.axis.angular}
    for column in columns:  # wx beside vx is a rate too
        if (
            column.axis
            and column.axis.angular
            and column.mode is Mode.ABSOLUTE
            and (column.part, column.owner) in twists
        ):
            column.mode = next(c.mode for c in columns if c.axis and c.axis.mode and c.part is column.part)


def _tell_hands_from_grippers(columns: list[Column]) -> None:
    fingers = [column for column in columns if column.part in (Part.GRIPPER, Part.HAND)]
    if {column.owner for column in columns if column.part in (Part.ARM, Part.POSE)} == {""}:
        for column in fingers:
            if v.has(column.name, ("finger", "knuckle")) and not v.has(column.name, v.HAND):
                column.owner = ""  # one gripper's left and right finger
    for key in {(column.label, column.owner, column.mode) for column in fingers}:
        members = [column for column in fingers if (column.label, column.owner, column.mode) == key]
        said = [word for column in members for word in column.name + column.context]
        is_gripper = any(word.startswith(("grip", "jaw", "knuckle")) for word in said)
        if v.has(said, v.DIGITS) or (len(members) >= 3 and not is_gripper):
            for column in members:
                column.part = Part.HAND
