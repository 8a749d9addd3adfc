"""Upstream GELLO's recordings: a folder per episode, a pickled dict per frame, named by its time."""

import os
import pickle
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fr3ds.arrays import Array
from fr3ds.converters import safe_pickle
from fr3ds.converters.gello_drivers import column_names, decode, echoes_commands
from fr3ds.episode import Camera, DepthScale, ImageFormat, LeftOut, Window
from fr3ds.errors import DataError, reading
from fr3ds.log import Footage, Log, Sheet
from fr3ds.mapping.cameras import camera_keys
from fr3ds.mapping.options import MappingOptions
from fr3ds.mapping.rig import Rig
from fr3ds.options import Options
from fr3ds.signals.clock import typical_rate
from fr3ds.source import Listing, Outline, Reader, file_stamp

# An ISO time. Copying through Windows or an archive replaces its colons, or drops them.
FILE_NAME = re.compile(r"(\d{4})-(\d\d)-(\d\d)[T_ ](\d\d)\D?(\d\d)\D?(\d\d)(?:\.(\d{1,6}))?\.pkl", re.IGNORECASE)
STREAMS = ("joint_positions", "control", "joint_velocities", "ee_pos_quat")


def recognises(options: Options, path: Path) -> bool:
    if not path.is_dir():
        return False
    with os.scandir(path) as entries:
        return any(FILE_NAME.fullmatch(entry.name) for entry in entries)


def list_episodes(options: Options, path: Path) -> Iterator[Listing]:
    rig = options[MappingOptions].over("gello")
    yield Listing(
        path, "", partial(_read, path, rig), partial(_outline, path, rig), lambda: file_stamp(*_clock(path)[0])
    )


def _read(path: Path, rig: Rig) -> Log:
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
    arrays = _streams(files, {key: np.size(first[key]) for key in STREAMS if key in first})
    decoded = decode(arrays, first, _is_yam(files, first))
    unknown = set(first) - {*STREAMS, "gripper_position", *(key for key, _ in cameras.values())}
    left_out += [LeftOut(str(key), "not a known stream of this format") for key in sorted(unknown, key=str)]
    footage = {
        name: partial(
            Footage, Camera(image_format, partial(_read_images, files, key, image_format), np.arange(len(files)))
        )
        for name, (key, image_format) in cameras.items()
    }
    sheet = Sheet("the recording", decoded.streams, times=times, left_out=[*left_out, *decoded.left_out])
    return Log(path.absolute(), [sheet], rig, footage, robot=decoded.robot, notes=decoded.notes)


def _is_yam(files: list[Path], first: dict[str, Any]) -> bool:
    return len(files) > 2 and np.size(first["joint_positions"]) in (7, 14) and echoes_commands(first, _frame(files[1]))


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


def _outline(folder: Path, rig: Rig) -> Outline:
    files, times = _clock(folder)
    first = _frame(files[0])
    cameras, state_names = _cameras(first), column_names(np.size(first["joint_positions"]), "pos")
    return Outline(
        frames=len(files),
        rate=rig.fps or typical_rate(times),
        state_names=() if _is_yam(files, first) and rig.features["state"].optional else state_names,
        cameras={key: cameras[name][1] for name, key in camera_keys(cameras, rig).items()},
        commanded="arm" if "control" in first else "nothing",
        uneven=True,
    )


def _cameras(frame: dict[str, Any]) -> dict[str, tuple[str, ImageFormat]]:
    """By name: the frame's own key, and the format."""
    cameras = {}
    for name, image in frame.items():
        if match := re.fullmatch(r"(.+)_(rgb|depth)", str(name)):
            image = np.asarray(image)
            if match[2] == "rgb" and image.dtype == np.uint8 and image.shape[2:] == (3,):
                cameras[match[1]] = (name, ImageFormat(*image.shape[:2]))
            elif match[2] == "rgb":
                raise DataError(f"{name} is {image.dtype} {image.shape}, not uint8 (H, W, 3)")
            elif image.dtype == np.uint16 and image.ndim > 1 and image.shape[2:] in ((), (1,)):
                height, width = image.shape[:2]
                cameras[name] = (name, ImageFormat(height, width, DepthScale()))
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


READER = Reader("gello", "folder of GELLO's per-frame pickles", recognises, list_episodes)
