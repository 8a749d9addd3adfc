"""Turn a table's columns into streams: seconds, SI units, the robot's axes, a tared sensor."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from fr3ds import names
from fr3ds.converters.table_columns import Column, Table
from fr3ds.converters.units import to_si
from fr3ds.episode import MAX_JOINT_RAD, Array, Signal, check_length
from fr3ds.errors import DataError
from fr3ds.rig import KEYS, TIME, Mapped, Seconds
from fr3ds.signals.clock import time_order, time_unit
from fr3ds.signals.resample import Stream

# The SI units that a feature's columns may come in. The first is assumed where none is stated.
_DIMENSIONS = {"state": ("rad", "m"), "command": ("rad", "m"), "velocity": ("rad/s", "m/s")}
_QUANTITIES = {"state": "pos", "command": "pos", "velocity": "vel", "effort": "effort"}


@dataclass(frozen=True)
class Clock:
    times: Array  # (rows,) s, NaN in a blank row
    note: str | None = None


def read_clock(table: Table, features: dict[str, list[Column]], fps: float | None) -> Clock:
    if TIME not in features:
        if fps is None:
            raise DataError(
                f"{table.path.name} has no time column. Name it with --map time=NAME, or give its rate as --fps"
            )
        filled = np.any([np.isfinite(columns[0].read()) for columns in features.values()], axis=0)
        return Clock(np.where(filled, (np.cumsum(filled) - 1) / fps, np.nan))
    column, *more = features[TIME]
    times = column.read()
    if more or not np.isfinite(times).any():
        raise DataError(f"the time of {table.path.name} must be one column with numbers in it")
    if column.unit:
        return Clock(times * _factor(column, ("s",))[1])
    unit = time_unit(times[np.isfinite(times)])
    if unit is None:
        raise DataError(
            f"the unit of {column.name} in {table.path.name} is not clear from its values. "
            f"State it, as in --map 'time={column.name}[ms]', or pass --map time=none and the rate as --fps"
        )
    return Clock(
        times * _factor(replace(column, unit=unit), ("s",))[1],
        None if unit == "s" else f"{column.name} is taken to be in {unit}",
    )


def read_stream(
    table: Table, clock: Clock, feature: str, columns: list[Column], mapped: Mapped
) -> tuple[Stream, list[str]]:
    """One feature on the rows where it has values, and what should be said about it."""
    arrays = [column.read() for column in columns]
    if odd := [column.name for column, values in zip(columns, arrays, strict=True) if len(values) != len(clock.times)]:
        raise DataError(f"{odd[0]} in {table.path.name} is not as long as its time column")
    values, notes = np.column_stack(arrays), []
    present = np.isfinite(values)
    whole = present.all(axis=1) & np.isfinite(clock.times)
    if (present.any(axis=1) & ~whole).any():
        notes.append(f"rows in which {feature} lacks a value or a time are passed over")
    if whole.sum() < 2:
        emptiest = columns[present.sum(axis=0).argmin()].name
        raise DataError(
            f"{table.path.name} has fewer than two rows with a time and all of the {feature}; see {emptiest}"
        )
    times, values = clock.times[whole], values[whole]
    check_length(len(times) // 10 + 1)
    order = time_order(times, values, table.path.name)
    if len(order) < len(times) or (np.diff(order) < 0).any():
        notes.append("rows are sorted by time, and of rows with one time the last counts")
    signal = _signal(feature, columns, values[order], mapped, notes)
    key = KEYS.get(feature, f"observation.{feature}")
    return Stream(
        f"{feature} in {table.path.name}", times[order], {key: signal}, splits=signal.sampling != "held"
    ), notes


def tared(stream: Stream, window: Seconds, start: float) -> tuple[Stream, dict[str, Any]]:
    """Less its mean over a window that counts from `start`. Also returns the record of that."""
    ((key, signal),) = stream.signals.items()
    inside = (stream.times >= start + window[0]) & (stream.times < start + window[1])
    if not inside.any():
        raise DataError(
            f"{stream.name} has no samples in the tare window of {window[0]:g} to {window[1]:g} s. "
            "Give this episode another window in a rig file"
        )
    offset = signal.values[inside].mean(axis=0)
    record = {"window_s": window, "offset": offset.tolist()}
    return replace(stream, signals={key: replace(signal, values=signal.values - offset)}), record


def _factor(column: Column, dimensions: tuple[str, ...]) -> tuple[str, float]:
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


def _signal(feature: str, columns: list[Column], values: Array, mapped: Mapped, notes: list[str]) -> Signal:
    width = len(columns)
    labels = mapped.names or tuple(column.name for column in columns)
    dimensions: list[tuple[str, ...]] = [_DIMENSIONS.get(feature, ())] * width
    if len(labels) != width:
        raise DataError(f"the rig gives {feature} {len(labels)} names, but it has {width} columns")
    if feature == "wrench":
        if width not in (3, 6) and not all(column.role for column in columns):
            raise DataError(f"the wrench has {width} columns. Map fx, fy, fz, mx, my and mz, in this order")
        labels = tuple(column.role or role for column, role in zip(columns, names.WRENCH_COLUMNS, strict=False))
        lacking = ", ".join(role for role in names.WRENCH_COLUMNS if role not in labels)
        if width in (4, 5):
            raise DataError(f"found no column for {lacking} of the wrench. Name all six with --map wrench=COLUMNS")
        notes += [f"the wrench has no {lacking}"] * bool(lacking)
        dimensions = [("N",) if label[0] == "f" else ("N m",) for label in labels]
    elif feature == "pose":
        return _pose(columns, values)
    elif feature in _QUANTITIES and not mapped.names:
        labels = names.joint_names(width, _QUANTITIES[feature])
    columns = _with_shared_units(columns, dimensions)
    units, factors = zip(*map(_factor, columns, dimensions), strict=True)
    if converted := dict.fromkeys(str(c.unit) for c, factor in zip(columns, factors, strict=True) if factor != 1):
        notes.append(f"the {feature} is converted from {' and '.join(converted)}")
    values = values * factors
    if feature in ("state", "command"):
        beyond = np.count_nonzero(np.abs(values).max(axis=0) > MAX_JOINT_RAD)  # one joint may turn without end
        if not any(column.unit for column in columns) and beyond >= min(2, width):
            raise DataError(
                f"{columns[0].name} to {columns[-1].name} reach {np.abs(values).max():.4g} and state no unit. "
                f"Say it in the header, or as in --map '{feature}={','.join(f'{c.name}[deg]' for c in columns)}'"
            )
        if (np.abs(np.diff(values, axis=0)) > 1.5 * np.pi).any():
            values = np.unwrap(values, discont=1.5 * np.pi, axis=0)
            notes.append(f"angles of the {feature} that wrap by a whole turn are unwrapped")
    if mapped.axes:
        values = _turned(feature, values, mapped.axes)
    return Signal(values, labels, units if any(units) else None, "held" if "command" in feature else "smooth")


def _with_shared_units(columns: list[Column], dimensions: list[tuple[str, ...]]) -> list[Column]:
    """A unit over merged cells, or written once, holds for the columns of its kind that follow it."""
    shared = columns[:1]
    for column, (before, kind) in zip(columns[1:], pairwise(dimensions), strict=True):
        shared.append(replace(column, unit=column.unit or (shared[-1].unit if before == kind else None)))
    return shared


def _turned(feature: str, values: Array, axes: tuple[str, ...]) -> Array:
    if values.shape[1] % 3:
        raise DataError(f"axes apply to columns in threes, but {feature} has {values.shape[1]}")
    vectors = values.reshape(len(values), -1, 3)[:, :, ["xyz".index(axis[-1]) for axis in axes]]
    return (vectors * [-1 if axis[0] == "-" else 1 for axis in axes]).reshape(values.shape)


def _pose(columns: list[Column], values: Array) -> Signal:
    if len(columns) == 16:
        from fr3ds.kinematics.poses import to_pose  # SciPy is slow to import

        matrices = values.reshape(-1, 4, 4).transpose(0, 2, 1)
        if not np.allclose(matrices[:, 3], [0, 0, 0, 1]):
            raise DataError(f"{columns[0].name} to {columns[-1].name} are not a 4x4 transform, column by column")
        values, columns = to_pose(matrices), columns[12:]
    if values.shape[1] != 7 or np.abs(np.linalg.norm(values[:, 3:], axis=1) - 1).max() > 0.05:
        raise DataError("the pose must be x, y, z and a unit quaternion qx, qy, qz, qw; --map pose=none leaves it out")
    values = values * [
        *(_factor(column, ("m",))[1] for column in _with_shared_units(columns[:3], [("m",)] * 3)),
        1,
        1,
        1,
        1,
    ]
    return Signal(values, names.POSE_COLUMNS, names.POSE_UNITS, "pose", "base")
