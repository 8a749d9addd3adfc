"""The arrays that FDN's authors release, and that `fr3ds fdn export` writes: npy_<signal>/<episode>.npy."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from fr3ds import names
from fr3ds.episode import Array, Episode, Signal, one_task
from fr3ds.errors import DataError, UsageError, reading
from fr3ds.rig import Rig, load_rig
from fr3ds.signals.clock import TIME_UNITS, time_unit, typical_rate
from fr3ds.signals.resample import clock_signal
from fr3ds.source import Converter, Listing, Outline, ReadOptions, file_stamp, listed, natural_order

RATE = 100
MAX_CHANNELS = 256
JOINT_FOLDER = re.compile(r"npy_jointpos(\d+)")
FILTERS = [
    {"kind": "causal Butterworth low-pass", "cutoff_hz": 15, "features": [names.STATE, names.EFFORT]},
    {"kind": "zero-phase low-pass", "cutoff_hz": 15, "features": [names.WRENCH]},
]


@dataclass(frozen=True)
class _Detail:
    files: dict[str, Path]  # by signal, without the number of joints
    rate: float
    rig: Rig


def recognises(options: ReadOptions, path: Path) -> bool:
    return bool(_joint_folders(path))


def list_episodes(options: ReadOptions, path: Path) -> Iterator[Listing]:
    joints, *others = _joint_folders(path)
    if others:
        raise UsageError(f"{path} holds arms of several sizes. Convert each apart, starting with {joints}.")
    count, rig = joints.name.removeprefix("npy_jointpos"), options.rig or load_rig("grinding")
    folders = {
        re.sub(rf"(?<=[a-z]){count}(?=_|$)", "", folder.name.removeprefix("npy_")): folder
        for folder in sorted(joints.parent.glob("npy_*"))
    }
    folders = {signal: folder for signal, folder in folders.items() if not re.search(r"[a-z]\d", signal)}

    def outline(name: str) -> Outline:
        files = {signal: folder / name for signal, folder in folders.items() if (folder / name).is_file()}
        if "jointpos_0" not in files:
            raise DataError(f"{joints.name}_0 has no {name}, so the absolute joints are not known")
        frames, width = _array(files["jointpos"]).shape
        seconds = _seconds(files)
        measured = typical_rate(seconds) if seconds is not None else RATE
        rate = RATE if abs(measured / RATE - 1) < 0.1 else round(measured, 3)
        stamp, detail = file_stamp(*files.values()), _Detail(files, rate, rig)
        return Outline(frames, rate, names.joint_names(width), {}, stamp, "nothing", "none", detail=detail)

    for file in sorted(joints.glob("[!.]*.npy"), key=natural_order):
        yield listed(path, file.stem, partial(outline, file.name))


def load(path: Path, detail: _Detail, fps: float, wanted: Sequence[str]) -> list[Episode]:
    signals: dict[str, Signal] = {}
    seconds = _seconds(detail.files)
    for signal, file in detail.files.items():
        if signal.endswith("_0") or (signal == "timestamp" and seconds is not None):
            continue
        values = _array(file)
        if start := detail.files.get(f"{signal}_0"):  # positions are stored relative to their start
            with reading(f"{start} beside {file}"):
                values = values.astype(np.float64) + _array(start)
        signals |= _signal(signal, np.asarray(values, np.float64 if signal == "timestamp" else np.float32))
    if seconds is not None:
        signals |= clock_signal(seconds)
    facts = detail.rig.facts(detail.files["jointpos"].stem)
    episode = Episode(
        fps=detail.rate,
        signals=dict(sorted(signals.items(), key=lambda item: item[0] != names.STATE)),
        tasks=one_task(facts.task, len(signals[names.STATE].values)),
        declared={"licence": detail.rig.licence} if detail.rig.licence else {},
        provenance={"filters": FILTERS, **({"split": facts.split} if facts.split else {})},
    )
    return [episode.noting("these arrays are filtered already, which is recorded so that FDN does not filter again")]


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


def _signal(signal: str, values: Array) -> dict[str, Signal]:
    width = values.shape[1]
    if signal == "jointpos":
        return {names.STATE: Signal(values, names.joint_names(width), ("rad",) * width)}
    if signal == "jtorque":
        return {names.EFFORT: Signal(values, names.joint_names(width, "effort"))}
    if signal == "ft" and width == 6:
        return {names.WRENCH: Signal(values, names.WRENCH_COLUMNS, names.WRENCH_UNITS)}
    return {f"observation.{signal}": Signal(values)}  # jointvel too: it is derived, not measured


CONVERTER = Converter("fdn", "folder of FDN's npy_<signal> arrays", recognises, list_episodes, load, ("rig",))
