"""Upstream GELLO's recordings: a folder per episode, a pickled dict per frame, named by its time."""

import os
import pickle
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fr3ds import names
from fr3ds.converters import safe_pickle
from fr3ds.episode import (
    Array,
    Camera,
    DepthScale,
    Episode,
    ImageFormat,
    LeftOut,
    Signal,
    Window,
    command_like,
    one_task,
)
from fr3ds.errors import DataError, reading
from fr3ds.signals.clock import typical_rate
from fr3ds.signals.resample import clock_signal, resample
from fr3ds.source import Converter, Listing, Outline, ReadOptions, file_stamp, listed
from fr3ds.wording import some

# An ISO time. Copying through Windows or an archive replaces its colons, or drops them.
FILE_NAME = re.compile(r"(\d{4})-(\d\d)-(\d\d)[T_ ](\d\d)\D?(\d\d)\D?(\d\d)(?:\.(\d{1,6}))?\.pkl", re.IGNORECASE)
STREAMS = ("joint_positions", "control", "joint_velocities", "ee_pos_quat")
# By the width of `joint_positions`: arms, and whether each ends in a gripper.
RIGS = {6: (1, False), 7: (1, True), 8: (1, True), 12: (2, False), 14: (2, True), 16: (2, True)}


def recognises(options: ReadOptions, path: Path) -> bool:
    if not path.is_dir():
        return False
    with os.scandir(path) as entries:
        return any(FILE_NAME.fullmatch(entry.name) for entry in entries)


def list_episodes(options: ReadOptions, path: Path) -> Iterator[Listing]:
    yield listed(path, "", partial(_outline, path))


def load(path: Path, detail: None, fps: float, wanted: Sequence[str]) -> list[Episode]:
    files, times = _clock(path)
    first = _frame(files[0])
    cameras, left_out = _cameras(first), []
    try:
        _frame(files[-1])
    except DataError as error:
        if not isinstance(error.__cause__, EOFError | pickle.UnpicklingError):
            raise
        left_out.append(LeftOut("the last frame", "its file is cut short, as when a recording is interrupted"))
        files, times = files[:-1], times[:-1]
    streams = _streams(files, {key: np.size(first[key]) for key in STREAMS if key in first})
    unknown = set(first) - {*STREAMS, "gripper_position", *(name for name, _ in cameras.values())}
    left_out += [LeftOut(str(key), "not a known stream of this format") for key in sorted(unknown, key=str)]
    episode = Episode(
        fps=fps,
        signals=clock_signal(times),
        tasks=one_task("", len(files)),
        cameras={
            key: Camera(image_format, partial(_read_images, files, name, image_format), np.arange(len(files)))
            for key, (name, image_format) in cameras.items()
        },
        left_out=tuple(left_out),
    )
    return resample(_with_signals(episode, streams), times, fps)


def _clock(folder: Path) -> tuple[list[Path], Array]:
    """The frames' files in order, and their (N,) times in seconds. Names have no zone, so read as UTC."""
    by_time = {}
    for path in folder.iterdir():
        if match := FILE_NAME.fullmatch(path.name):
            year, month, day, hour, minute, second = map(int, match.groups()[:6])
            moment = datetime(year, month, day, hour, minute, second, int((match[7] or "").ljust(6, "0")), UTC)
            by_time[moment.timestamp()] = path
    if len(by_time) < 2:
        raise DataError("the recording has one frame only")
    times = sorted(by_time)
    return [by_time[time] for time in times], np.array(times)


def _frame(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            frame = safe_pickle.load(file)
    except Exception as error:
        raise DataError(f"cannot read {path.name}: {error or 'it is damaged'}") from error
    if not isinstance(frame, dict) or "joint_positions" not in frame:
        raise DataError(f"{path.name} is not a GELLO frame: it has no joint_positions")
    return frame


def _outline(folder: Path) -> Outline:
    files, times = _clock(folder)
    first = _frame(files[0])
    return Outline(
        frames=len(files),
        rate=typical_rate(times),
        state_names=_columns(np.size(first["joint_positions"]), "pos"),
        cameras={key: image_format for key, (_, image_format) in _cameras(first).items()},
        stamp=file_stamp(*files),
        commanded="arm" if "control" in first else "nothing",
        uneven=True,
    )


def _columns(width: int, quantity: str) -> tuple[str, ...]:
    if width not in RIGS:
        raise DataError(f"joint_positions has {width} entries; GELLO's robots have {some(map(str, RIGS), 6)}")
    arms, gripper = RIGS[width]
    columns: tuple[str, ...] = ()
    for prefix in ("left_", "right_") if arms == 2 else ("",):
        columns += names.joint_names(width // arms - gripper, quantity, prefix)
        columns += (f"{prefix}gripper.{quantity}",) * gripper
    return columns


def _cameras(frame: dict[str, Any]) -> dict[str, tuple[str, ImageFormat]]:
    """By feature key: the frame's own key, and the format."""
    cameras = {}
    for name, image in frame.items():
        if match := re.fullmatch(r"(.+)_(rgb|depth)", str(name)):
            image = np.asarray(image)
            if match[2] == "rgb" and image.dtype == np.uint8 and image.shape[2:] == (3,):
                cameras[names.IMAGE_PREFIX + match[1]] = (name, ImageFormat(*image.shape[:2]))
            elif match[2] == "rgb":
                raise DataError(f"{name} is {image.dtype} {image.shape}, not uint8 (H, W, 3)")
            elif image.dtype == np.uint16 and image.ndim > 1 and image.shape[2:] in ((), (1,)):
                height, width = image.shape[:2]
                cameras[names.IMAGE_PREFIX + name] = (name, ImageFormat(height, width, DepthScale()))
    return cameras


def _streams(files: list[Path], widths: dict[str, int]) -> dict[str, Array]:
    """(N, width) float32 for each key."""
    streams = {key: np.empty((len(files), width), np.float32) for key, width in widths.items()}
    for row, path in enumerate(files):
        frame = _frame(path)
        for key, values in streams.items():
            with reading(path.name):
                if np.size(frame[key]) != widths[key]:
                    raise ValueError(f"{key} has {np.size(frame[key])} entries, but {widths[key]} in the first frame")
                values[row] = np.ravel(frame[key])
    return streams


def _read_images(files: list[Path], name: str, expected: ImageFormat, frames: Array, window: Window) -> Iterator[Array]:
    shape = (expected.height, expected.width) if expected.depth else (expected.height, expected.width, 3)
    for number in frames:
        with reading(f"{name} in {files[number].name}"):
            image = np.asarray(_frame(files[number])[name])
            if image.shape[:2] != shape[:2] or image.dtype != (np.uint16 if expected.depth else np.uint8):
                raise ValueError(f"it is {image.dtype} {image.shape}, unlike the first frame's")
            yield window.cut(image.reshape(shape))


def _with_signals(episode: Episode, streams: dict[str, Array]) -> Episode:
    positions, control = streams["joint_positions"], streams.get("control")
    velocities, pose = streams.get("joint_velocities"), streams.get("ee_pos_quat")
    columns = _columns(positions.shape[1], "pos")
    if control is not None and control.shape != positions.shape:
        raise DataError(f"control has {control.shape[1]} entries but joint_positions has {len(columns)}")
    copied = velocities is not None and np.array_equal(velocities, positions)
    blank = pose is not None and not pose[:, :3].any()
    robot = None
    if len(columns) in (8, 16) and copied and blank:  # only the Panda's driver does both
        robot = "panda"
        if _counts_open_as_one(positions[:, 7::8], None if control is None else control[:, 7::8]):
            positions = positions.copy()
            positions[:, 7::8] = 1 - positions[:, 7::8]
            episode = episode.noting("the Panda's gripper state is inverted, so that 1 is closed as in the command")
    state = Signal(positions, columns, names.joint_units(columns))
    signals = {names.STATE: state}
    if control is not None:
        signals[names.COMMAND] = command_like(state, control)
    if pose is not None and not blank and pose.shape[1] == 7:
        signals[names.EE_POSE] = Signal(pose, names.POSE_COLUMNS, names.POSE_UNITS, "pose", "base")
    elif pose is not None:
        episode = episode.leaving_out("ee_pos_quat", "a placeholder: all zeros" if blank else "not one arm's pose")
    if velocities is not None and not copied and velocities.any():
        arm = [column for column, name in enumerate(columns) if not names.is_gripper(name)]
        arm_names = tuple(_columns(len(columns), "vel")[column] for column in arm)
        values = velocities if velocities.shape[1] == len(arm) else velocities[:, arm]
        signals[names.VELOCITY] = Signal(values, arm_names, ("rad/s",) * len(arm))
    elif velocities is not None:
        reason = "a copy of the positions" if copied else "all zeros"
        episode = episode.leaving_out("joint_velocities", f"a placeholder: {reason}")
    return replace(episode, signals={**signals, **episode.signals}, robot=robot)


def _counts_open_as_one(state: Array, command: Array | None) -> bool:
    """The Panda's driver does, unless its owner mended it: then the state is low when told to open."""
    return command is None or not (command < 0.2).any() or bool(np.median(state[command < 0.2]) >= 0.5)


CONVERTER = Converter("gello", "folder of GELLO's per-frame pickles", recognises, list_episodes, load)
