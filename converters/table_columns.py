"""Which columns of a table are which feature: by their usual names, or by the user's patterns."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path

from fr3ds import names
from fr3ds.episode import Array, LeftOut
from fr3ds.errors import DataError
from fr3ds.rig import TIME, Mapped
from fr3ds.wording import some


@dataclass(frozen=True)
class Column:
    name: str
    unit: str | None
    read: Callable[[], Array]  # (N,) float64, NaN where a cell is empty
    array: str | None = None  # the variable that it is a column of
    role: str | None = None  # for a wrench or a pose: fx, qw and so on


@dataclass(frozen=True)
class Table:
    path: Path
    columns: list[Column]
    left_out: tuple[LeftOut, ...] = ()

    def position(self, column: Column) -> int:
        return next(number for number, own in enumerate(self.columns) if own.read is column.read)


_FILLER = {
    "joint",
    "joints",
    "j",
    "axis",
    "actual",
    "measured",
    "meas",
    "robot",
    "arm",
    "field",
    "state",
    "states",
    "data",
}
_JOINT_WORDS = {"joint", "joints", "j", "axis"}
_POSITION = "q|pos|positions?|angles?|theta|qpos|jointpos"
_COMMANDED = "cmd|command|commanded|target|desired|des|setpoint|ref"
# Patterns for what is left of a name without its number and filler words.
_NUMBERED = {
    "state": _POSITION,
    "velocity": "dq|qd|qdot|qvel|vel|velocity|velocities|speed|jointvel",
    "effort": "tau|efforts?|torques?|trq|jtorque",
    "command": f"({_COMMANDED})({_POSITION})?|({_POSITION})({_COMMANDED})",
    "wrench": "(tcp|ee)?(wrench|ft|force|forcetorque)",
    "pose": "eet|otee",  # a 4x4 transform: ee_T_<row><column>, or libfranka's O_T_EE_0 to 15
}
_SINGLE = {
    TIME: "t|ts|time|times|timestamps?|stamp|secs?|seconds|datetime|elapsed(time)?|(sample|ros|header)(time|stamp)",
    "gripper": "gripper(pos|position|width)?",
    "gripper_command": f"gripper(pos|position|width)?({_COMMANDED})|({_COMMANDED})gripper",
}
_ROLES = {
    **{f"f{axis}": rf"(.* )?(f|force) ?{axis}|{axis} force" for axis in "xyz"},
    **{f"m{axis}": rf"(.* )?(m|t|tau|torque|moment) ?{axis}|{axis} (torque|moment)" for axis in "xyz"},
    **{axis: rf"((.* )?(ee|eef|tcp|tool|pose|pos|position) )?{axis}" for axis in "xyz"},
    **{f"q{axis}": rf"(.* )?(q|quat|quaternion|orientation) ?{axis}" for axis in "xyzw"},
}


def features_of(table: Table, mapping: Mapping[str, Mapped]) -> dict[str, list[Column]]:
    """The columns of each feature that this table has. Patterns come first; names decide the rest."""
    features = {
        feature: columns
        for feature, mapped in mapping.items()
        if mapped.columns and mapped.is_in(table.path) and (columns := _matching(table, mapped))
    }
    taken = {column.read for columns in features.values() for column in columns}
    usual = _by_name([column for column in table.columns if column.read not in taken])
    for feature, placed in usual.items():
        mapped = mapping.get(feature, Mapped(""))
        if not mapped.columns and mapped.is_in(table.path):
            if feature == TIME:  # a later one may be another stream's own
                placed = [pair for pair in placed if table.position(pair[1]) <= table.position(placed[0][1]) + 1]
            _require_distinct(table, feature, placed)
            features[feature] = [replace(column, unit=mapped.unit or column.unit) for _, column in placed]
    return features


def own_clock(table: Table, features: Mapping[str, list[Column]], feature: str) -> Column | None:
    """Where logs lie side by side in one sheet: the nearest time column on the left that follows another feature."""
    firsts = {name: min(map(table.position, columns)) for name, columns in features.items() if name != TIME}
    between = table.columns[min(firsts.values()) : firsts[feature]]
    return next((c for c in between[::-1] if re.search(r"time|stamp|^t([\W_]|$)", c.name, re.IGNORECASE)), None)


def mapping_help(table: Table) -> str:
    """The columns found, and a mapping to start from."""
    groups = list(dict.fromkeys(column.array or column.name for column in table.columns))
    others = groups[1:] or groups
    if all(column.array for column in table.columns):
        time = next((c.array for c in table.columns if c.name == c.array), "none")
        start = f"--map time={time} --map state={min((g for g in groups if g != time), key=len, default='NAME')}"
    else:
        start = f"--map 'time={groups[0]}' --map 'state={','.join(others[:6])}'"
    return (
        f"{table.path.name} has the columns {some(groups, 40)}. "
        f"Say which is which, as in {start} --map 'wrench=...'; a|b covers files that differ"
    )


def _matching(table: Table, mapped: Mapped) -> list[Column]:
    """The first alternative whose every item is there."""
    for alternative in mapped.columns.split("|"):
        found = [_item(table, item.strip(), mapped.unit) for item in alternative.split(",")]
        if all(found):
            return [column for columns in found for column in columns]
    return []


def _item(table: Table, item: str, unit: str | None) -> list[Column]:
    if match := re.fullmatch(r"(.+?)\s*\[([^\d\]][^\]]*)\]", item):
        item, unit = match[1], match[2]
    if match := re.fullmatch(r"([1-9]\d*)(?:-([1-9]\d*))?", item):
        last = int(match[2] or match[1])
        found = table.columns[int(match[1]) - 1 : last] if last <= len(table.columns) else []
    else:
        pattern = item.lower().replace("[", "[[]")  # brackets are part of a name, as in q[0]
        found = [c for c in table.columns if any(fnmatchcase(n.lower(), pattern) for n in (c.name, c.array or c.name))]
    return [replace(column, unit=unit or column.unit) for column in found]


def _by_name(columns: list[Column]) -> dict[str, list[tuple[int, Column]]]:
    """By feature: each column with its place in the feature, in order."""
    found: dict[str, list[tuple[int, Column]]] = defaultdict(list)
    for column in columns:
        tokens = re.findall(r"[^\W\d_]+|\d+", re.sub("(?<=[a-z]{2})(?=[A-Z])", " ", column.name).lower())
        numbers = [token for token in tokens if token.isdigit()]
        words = "".join(token for token in tokens if token not in _FILLER and not token.isdigit())
        role = next((role for role, pattern in _ROLES.items() if re.fullmatch(pattern, " ".join(tokens))), None)
        if role:
            feature, order = ("wrench", names.WRENCH_COLUMNS) if role[0] in "fm" else ("pose", names.POSE_COLUMNS)
            found[feature].append((order.index(role), replace(column, role=role)))
        elif len(numbers) == 1 and (words or _JOINT_WORDS & set(tokens)):
            for feature in (f for f, pattern in _NUMBERED.items() if re.fullmatch(pattern, words or "q")):
                found[feature].append((int(numbers[0][::-1] if words == "eet" else numbers[0]), column))
        elif not numbers:
            for feature in (f for f, pattern in _SINGLE.items() if re.fullmatch(pattern, words)):
                found[feature].append((0, column))
    wrench, effort = found["wrench"], found["effort"]
    if len(wrench) == len(effort) == 3 and not wrench[0][1].role:  # force_1 to 3 beside torque_1 to 3
        wrench += [(place + 10, column) for place, column in found.pop("effort")]
    if len(found["pose"]) not in (7, 16):
        del found["pose"]
    return {feature: sorted(placed, key=lambda pair: pair[0]) for feature, placed in found.items() if placed}


def _require_distinct(table: Table, feature: str, placed: list[tuple[int, Column]]) -> None:
    for (place, column), (other_place, other) in pairwise(placed):
        if place == other_place:
            raise DataError(
                f"both {column.name} and {other.name} in {table.path.name} could be the {feature}; "
                f"choose with --map {feature}=NAMES, or by position as in --map {feature}=2-7"
            )
