"""The arrays that FDN's authors release, and that `fr3ds fdn export` writes: npy_<signal>/<episode>.npy."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from fr3ds import names
from fr3ds.arrays import Array
from fr3ds.errors import DataError, UsageError, reading
from fr3ds.log import Log, Sheet, Stream
from fr3ds.mapping.options import MappingOptions
from fr3ds.mapping.rig import Rig
from fr3ds.mapping.rig_file import preset
from fr3ds.options import Options
from fr3ds.signals.clock import TIME_UNITS, time_unit, typical_rate
from fr3ds.source import Listing, Reader, file_stamp, natural_order

RATE = 100
MAX_CHANNELS = 256
JOINT_FOLDER = re.compile(r"npy_jointpos(\d+)")
FILTERS = [
    {"kind": "causal Butterworth low-pass", "cutoff_hz": 15, "features": [names.STATE, names.EFFORT]},
    {"kind": "zero-phase low-pass", "cutoff_hz": 15, "features": [names.WRENCH]},
]
FILTERED = "these arrays are filtered already, which is recorded so that FDN does not filter again"


def recognises(options: Options, path: Path) -> bool:
    return bool(_joint_folders(path))


def list_episodes(options: Options, path: Path) -> Iterator[Listing]:
    joints, *others = _joint_folders(path)
    if others:
        raise UsageError(f"{path} holds arms of several sizes. Convert each apart, starting with {joints}.")
    count, rig = joints.name.removeprefix("npy_jointpos"), _rig(options[MappingOptions].chosen or preset("grinding"))
    folders = {
        re.sub(rf"(?<=[a-z]){count}(?=_|$)", "", folder.name.removeprefix("npy_")): folder
        for folder in sorted(joints.parent.glob("npy_*"))
    }
    folders = {signal: folder for signal, folder in folders.items() if not re.search(r"[a-z]\d", signal)}
    for file in sorted(joints.glob("[!.]*.npy"), key=natural_order):
        files = {signal: folder / file.name for signal, folder in folders.items() if (folder / file.name).is_file()}
        yield Listing(path, file.stem, partial(_read, files, rig), stamp=partial(file_stamp, *files.values()))


def _rig(stated: Rig) -> Rig:
    """One rig file serves the raw logs too. What it does to those has been done to these arrays."""
    own = {
        name: m for name, m in stated.features.items() if m.file == "*" and not (m.tare or m.axes) and name != "time"
    }
    return replace(stated, features=own, robot=None).over(preset("fdn"))


def _read(files: dict[str, Path], rig: Rig) -> Log:
    joints = files["jointpos"]
    if "jointpos_0" not in files:
        raise DataError(f"{joints.parent.name}_0 has no {joints.name}, so the absolute joints are not known")
    seconds = _seconds(files)
    streams = [] if seconds is None else [Stream("seconds", lambda: seconds)]
    for signal, file in files.items():
        if not signal.endswith("_0") and (signal != "timestamp" or seconds is None):
            known = signal in ("jointpos", "jtorque", "ft")
            read = partial(_absolute, file, files.get(f"{signal}_0"))
            streams.append(Stream(signal, read, _array(file).shape[1], names=None if known else ()))
    measured = typical_rate(seconds) if seconds is not None else RATE
    rate = RATE if abs(measured / RATE - 1) < 0.1 else round(measured, 3)
    sheet = Sheet("the episode", streams, rate)
    return Log(Path(joints.stem), [sheet], rig, provenance={"filters": FILTERS}, notes=[FILTERED])


def _absolute(file: Path, start: Path | None) -> Array:
    """Positions are stored relative to their start."""
    with reading(f"{start} beside {file}" if start else str(file)), np.errstate(over="ignore"):
        return np.asarray(_array(file).astype(np.float64) + _array(start) if start else _array(file), np.float32)


def _joint_folders(path: Path) -> list[Path]:
    candidates = [path, *sorted(path.glob("npy_jointpos*"))] if path.is_dir() else []
    return [folder for folder in candidates if JOINT_FOLDER.fullmatch(folder.name)]


def _array(path: Path) -> Array:
    """(N, channels), not yet read."""
    with reading(f"{path.parent.name}/{path.name}"):
        values = np.lib.format.open_memmap(path, "r")
        if values.ndim not in (1, 2) or values.dtype.kind not in "iuf" or values.size > MAX_CHANNELS * len(values):
            raise ValueError(f"it is {values.dtype} {values.shape}, not numbers of shape (frames, channels)")
        return values.reshape(len(values), -1)


def _seconds(files: dict[str, Path]) -> Array | None:
    """(N,), if there is a clock and it makes sense."""
    times = np.array(_array(files["timestamp"])[:, 0], np.float64) if "timestamp" in files else np.empty(0)
    unit = time_unit(times) if len(times) > 1 and (np.diff(times) > 0).all() else None
    return times * TIME_UNITS[unit] if unit in TIME_UNITS else None


READER = Reader("fdn", "folder of FDN's npy_<signal> arrays", recognises, list_episodes)
