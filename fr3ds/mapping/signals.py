"""Turn a feature's columns into a signal: its names, SI units and the robot's axes."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from fr3ds import names
from fr3ds.arrays import Array
from fr3ds.episode import MAX_JOINT_RAD, Signal, require_finite
from fr3ds.errors import DataError
from fr3ds.log import Sheet
from fr3ds.mapping.columns import Column
from fr3ds.mapping.rig import KEYS, Mapped
from fr3ds.mapping.units import to_si
from fr3ds.schema.groups import Rotation, Timing
from fr3ds.signals.resample import continuous_signs

# The SI units that a feature's columns may come in. The first is assumed where none is stated.
_DIMENSIONS = {"state": ("rad", "m"), "command": ("rad", "m"), "velocity": ("rad/s", "m/s")}
_QUANTITIES = {"state": "pos", "command": "pos", "velocity": "vel", "effort": "effort"}
_GRIPPERS = {"gripper": names.GRIPPER_STATE, "gripper_command": names.GRIPPER_COMMAND}


def feature_signal(
    feature: str, sheet: Sheet, columns: Sequence[Column], values: Array, mapped: Mapped, notes: list[str]
) -> tuple[str, Signal]:
    """The feature's key and its signal, from (N, len(columns)) values. What should be said goes into `notes`."""
    key = KEYS.get(feature, f"observation.{feature}")
    if mapped.names and len(mapped.names) != len(columns):
        raise DataError(f"the rig gives {feature} {len(mapped.names)} names, but it has {len(columns)} columns")
    if feature == "pose":
        return key, _pose(columns, values, mapped)
    if feature in ("reward", "done"):
        return key, Signal(values != 0 if feature == "done" else values, timing=Timing.EVENT)
    stated = _as_the_reader_states(sheet, columns, values)
    signal = stated or _in_si(feature, columns, values, mapped, notes)
    if feature in ("state", "command") and not stated:
        signal = _as_angles(feature, columns, signal, sheet.is_table, notes)
    if feature in _GRIPPERS and (stated or len(columns) == 1):
        key, signal = _GRIPPERS[feature], signal if stated else replace(signal, names=(names.GRIPPER,))
    return key, replace(
        signal,
        values=_turned(feature, signal.values, mapped.axes) if mapped.axes else signal.values,
        names=mapped.names or signal.names,
        timing=Timing.HELD if "command" in feature or feature == "source_action" else Timing.SMOOTH,
        frame=mapped.frame,
    )


def si_factor(column: Column, dimensions: tuple[str, ...]) -> tuple[str, float]:
    """With no `dimensions` any unit will do, and one that is not known is kept."""
    known = to_si(column.unit) if column.unit else None
    if not dimensions:
        return known or (column.unit or "", 1.0)
    if column.unit and (known is None or known[0] not in dimensions):
        raise DataError(
            f"{column.name} is in {column.unit!r}, which fr3ds cannot turn into {dimensions[0]}. "
            "Convert the column, and put its new unit in the header"
        )
    return known or (dimensions[0], 1.0)


def _as_the_reader_states(sheet: Sheet, columns: Sequence[Column], values: Array) -> Signal | None:
    """If it names all of these columns, and the user has given them no other unit."""
    streams = [sheet.streams[column.stream] for column in columns]
    if any(stream.names is None for stream in streams) or any(column.unit for column in columns):
        return None
    labels = tuple(s.names[c.offset] for s, c in zip(streams, columns, strict=True) if s.names)
    units = tuple(s.units[c.offset] if s.units else "" for s, c in zip(streams, columns, strict=True))
    return Signal(values, labels if len(labels) == len(columns) else None, units if any(units) else None)


def _in_si(feature: str, columns: Sequence[Column], values: Array, mapped: Mapped, notes: list[str]) -> Signal:
    labels = tuple(column.name for column in columns)
    dimensions: list[tuple[str, ...]] = [_DIMENSIONS.get(feature, ())] * len(columns)
    if feature == "wrench":
        labels = _wrench_names(columns, notes)
        dimensions = [("N",) if label[0] == "f" else ("N m",) for label in labels]
    elif feature in _QUANTITIES:
        labels = names.joint_names(len(columns), _QUANTITIES[feature])
    columns = _with_shared_units(columns, dimensions)
    units, factors = zip(*map(si_factor, columns, dimensions), strict=True)
    if converted := dict.fromkeys(str(c.unit) for c, factor in zip(columns, factors, strict=True) if factor != 1):
        notes.append(f"the {feature} is converted from {' and '.join(converted)}")
        values = values * factors
    return Signal(values, labels, units if any(units) else None)


def _wrench_names(columns: Sequence[Column], notes: list[str]) -> tuple[str, ...]:
    if len(columns) not in (3, 6) and not all(column.role for column in columns):
        raise DataError(f"the wrench has {len(columns)} columns. Map fx, fy, fz, mx, my and mz, in this order")
    labels = tuple(column.role or role for column, role in zip(columns, names.WRENCH_COLUMNS, strict=False))
    lacking = ", ".join(role for role in names.WRENCH_COLUMNS if role not in labels)
    if len(columns) in (4, 5):
        raise DataError(f"found no column for {lacking} of the wrench. Name all six with --map wrench=COLUMNS")
    if lacking:
        notes.append(f"the wrench has no {lacking}")
    return labels


def _as_angles(feature: str, columns: Sequence[Column], signal: Signal, unwrap: bool, notes: list[str]) -> Signal:
    values = signal.values
    if not any(column.unit for column in columns):
        beyond = np.count_nonzero(np.abs(values).max(axis=0) > MAX_JOINT_RAD)  # one joint may turn without end
        if beyond >= min(2, len(columns)):
            raise DataError(
                f"{columns[0].name} to {columns[-1].name} reach {np.abs(values).max():.4g} and state no unit. "
                f"Say it in the header, or as in --map '{feature}={','.join(f'{c.name}[deg]' for c in columns)}'"
            )
    if unwrap and (np.abs(np.diff(values, axis=0)) > 1.5 * np.pi).any():
        notes.append(f"angles of the {feature} that wrap by a whole turn are unwrapped")
        return replace(signal, values=np.unwrap(values, discont=1.5 * np.pi, axis=0))
    return signal


def _with_shared_units(columns: Sequence[Column], dimensions: Sequence[tuple[str, ...]]) -> list[Column]:
    """A unit over merged cells, or written once, holds for the columns of its kind that follow it."""
    shared = [columns[0]]
    for column, (before, kind) in zip(columns[1:], pairwise(dimensions), strict=True):
        shared.append(column if column.unit or before != kind else column._replace(unit=shared[-1].unit))
    return shared


def _turned(feature: str, values: Array, axes: tuple[str, ...]) -> Array:
    if values.shape[1] % 3:
        raise DataError(f"axes apply to columns in threes, but {feature} has {values.shape[1]}")
    vectors = values.reshape(len(values), -1, 3)[:, :, ["xyz".index(axis[-1]) for axis in axes]]
    return (vectors * [-1 if axis[0] == "-" else 1 for axis in axes]).reshape(values.shape)


def _pose(columns: Sequence[Column], values: Array, mapped: Mapped) -> Signal:
    """As x y z qx qy qz qw."""
    require_finite(columns[0].path, values)
    if len(columns) == 16:
        from fr3ds.kinematics.poses import to_pose  # SciPy is slow to import

        matrices = values.reshape(-1, 4, 4).transpose(0, 2, 1)
        if not np.allclose(matrices[:, 3], [0, 0, 0, 1]):
            raise DataError(f"{columns[0].name} to {columns[-1].name} are not a 4x4 transform, column by column")
        values, columns = to_pose(matrices), columns[12:]
    elif len(columns) == 6 and mapped.rotation is Rotation.ROTVEC:
        from fr3ds.kinematics.poses import pose_from_rotvec

        values = pose_from_rotvec(values)
    elif len(columns) == 7 and mapped.rotation is Rotation.WXYZ:
        values = values[:, [0, 1, 2, 4, 5, 6, 3]]
    if values.shape[1] != 7 or np.abs(np.linalg.norm(values[:, 3:], axis=1) - 1).max() > 0.05:
        raise DataError("the pose must be x, y, z and a unit quaternion qx, qy, qz, qw; --map pose=none leaves it out")
    factors = [si_factor(column, ("m",))[1] for column in _with_shared_units(columns[:3], [("m",)] * 3)]
    values = np.hstack([values[:, :3] * factors, continuous_signs(values[:, 3:])]).astype(values.dtype)
    rotations = ((Rotation.XYZW, (3, 4, 5, 6)),)
    return Signal(values, names.POSE_COLUMNS, names.POSE_UNITS, frame=mapped.frame or "base", rotations=rotations)
