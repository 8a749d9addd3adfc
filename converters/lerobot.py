"""LeRobot v3.0 and v2.1 datasets as a source, for upgrading, merging, selecting and relabelling."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fr3ds import names
from fr3ds.dataset import layout
from fr3ds.dataset.cameras import open_camera
from fr3ds.dataset.identity import declared_origins
from fr3ds.dataset.info import Feature, Info, is_dataset
from fr3ds.dataset.motion import load_motion, motion_keys
from fr3ds.dataset.read import Dataset, Entry, episode_arrays
from fr3ds.dataset.salvage import salvage
from fr3ds.episode import Array, Camera, Episode, LeftOut, Signal, Window, one_task
from fr3ds.errors import DataError
from fr3ds.hub.card import CARD, read_card
from fr3ds.signals.convention import ActionStudy, agrees, most_common, study_action
from fr3ds.source import Converter, Listing, Outline, ReadOptions, file_stamp, listed

MAX_SKIPPED = 10_000
_OWN_FILES = {"data", "videos", "images", "info", "stats", "tasks", "episodes", "episodes_stats", "meta"}
_OWN_FILES |= {"fr3ds", "fr3ds_histograms", "modality"}


@dataclass(frozen=True)
class _Shared:
    """What all episodes of one dataset have in common."""

    info: Info
    roles: Mapping[str, str]  # the dataset's key -> the usual one
    drives: Mapping[str, Mapping[int, int]]
    declaration: Mapping[str, Any]  # without its episodes
    left_out: tuple[LeftOut, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class _Detail:
    shared: _Shared
    entry: Entry
    tasks: Mapping[int, str]
    action: Mapping[str, Any]
    provenance: Mapping[str, Any]


def recognises(options: ReadOptions, path: Path) -> bool:
    return is_dataset(path)


def list_episodes(options: ReadOptions, path: Path) -> Iterator[Listing]:
    dataset = Dataset(path)
    info, keys = dataset.info, motion_keys(dataset)
    found = salvage(dataset)
    # The numbers on disk may repeat, so from here on an episode goes by its position.
    dataset.entries = [replace(e, index=position) if e.span else e for position, e in enumerate(found.entries)]
    try:
        declaration = dict(dataset.declaration)
    except DataError as error:
        declaration = {}
        found.repairs.append(f"the declaration is written anew, since {error}")
    provenance = declared_origins(declaration, [entry.length for entry in dataset.entries])
    declaration.pop("episodes", None)
    with suppress(DataError):
        if isinstance(licence := read_card(path / CARD)[0].get("license"), str):
            declaration["licence"] = declaration.get("licence") or licence
    calibrations = declaration.pop("calibrations", [])
    provenance = [p | {"calibration": calibrations[p["calibration"]]} if "calibration" in p else p for p in provenance]
    motion, _ = load_motion(dataset)
    studies: dict[str, ActionStudy] = {}
    measured: dict[int, str] = {}
    if motion is not None:
        targets = {names.ACTION: motion.action, names.COMMAND: motion.command}
        studies = {role: study_action(motion, columns) for role, columns in targets.items() if columns}
        if names.ACTION in studies:
            measured = dict(zip(motion.episodes, studies[names.ACTION].by_episode, strict=True))
    drives = {role: {pair.action: pair.state for pair in study.arm} for role, study in studies.items()}
    notes = (*found.repairs, "row indices and statistics are computed afresh")
    shared = _Shared(info, {key: role for role, key in keys.items()}, drives, declaration, _left_out(dataset), notes)
    declared = declaration.get("action", {})
    usual = most_common(list(measured.values())) or declared.get("convention") or "other"
    state = info.features[keys[names.STATE]] if names.STATE in keys else None
    stamp = file_stamp(*(file for file in (path / "meta").rglob("*") if file.is_file()))

    def outline(entry: Entry, origin: Mapping[str, Any]) -> Outline:
        action = _action_declaration(measured.get(entry.index) or usual, declared) if names.ACTION in keys else {}
        convention = action.get("convention", "none")
        files = [file for file in (entry.data, *(w.path for w in entry.videos.values() if w)) if file]
        return Outline(
            frames=entry.length,
            rate=info.fps,
            state_names=(state.names or ("unnamed",) * state.shape[0]) if state else (),
            cameras={key: feature.image_format for key, feature in info.features.items() if feature.visual},
            stamp=stamp + file_stamp(*filter(Path.exists, files)),
            commanded="arm" if drives.get(names.COMMAND) or convention == "command" else "nothing",
            convention=convention,
            detail=_Detail(shared, entry, found.tasks, action, origin),
        )

    expected = 0
    for entry, origin, number in zip(dataset.entries, provenance, (e.index for e in found.entries), strict=True):
        if number - expected <= MAX_SKIPPED:  # so that --episodes counts as `validate` does
            yield from (Listing(path, f"episode {n}", discarded="it does not exist") for n in range(expected, number))
        member = f"episode {number}" if number >= expected else f"episode {number} (again, at row {entry.index})"
        expected = max(expected, number + 1)
        yield listed(path, member, partial(outline, entry, origin))
    yield from (Listing(path, str(file.relative_to(path)), problem=cause) for file, cause in found.lost_files.items())


def load(path: Path, detail: _Detail, fps: float, wanted: Sequence[str]) -> list[Episode]:
    shared, entry, info = detail.shared, detail.entry, detail.shared.info
    carried = [key for key, f in info.features.items() if _is_carried(f) and key not in layout.INDEX_COLUMNS]
    arrays = episode_arrays(info, entry, [*carried, "timestamp", "task_index"])
    times = arrays["timestamp"].astype(np.float64)
    steps = np.diff(times[:, 0])
    if len(steps) > 2 and 0 <= np.ptp(steps) < 0.01 * steps[0] and abs(steps[0] * info.fps - 1) > 0.1:
        raise DataError(
            f"fps is {info.fps:g} in {layout.INFO}, but the timestamps tick at {1 / steps.mean():.4g} Hz; correct fps"
        )
    signals = {shared.roles.get(key, key): _signal(shared, info.features[key], arrays[key]) for key in carried}
    episode = Episode(
        fps=info.fps,
        signals=signals,
        tasks=_tasks(arrays["task_index"][:, 0], detail),
        cameras={
            key: _camera(feature, entry, info.fps, times[:, 0])
            for key, feature in info.features.items()
            if feature.visual
        },
        robot=info.raw.get("robot_type"),
        declared={
            key: shared.declaration[key]
            for key in ("action_ee", "licence", "credit", "reading")
            if key in shared.declaration
        }
        | ({"action": detail.action} if detail.action else {}),
        provenance=detail.provenance,
        notes=shared.notes,
        left_out=shared.left_out,
    )
    grid = np.arange(len(times)) / info.fps
    if not np.allclose(times[:, 0], grid, rtol=1e-6, atol=layout.TOLERANCE_S) and np.isfinite(times).all():
        episode = replace(episode, signals={names.SOURCE_TIME: Signal(times, units=("s",)), **signals})
        episode = episode.noting("timestamps were not frame / fps, and now are; source_time keeps a recorder's clock")
    return [episode]


def _action_declaration(measured: str, declared: Mapping[str, Any]) -> Mapping[str, Any]:
    """The dataset's own declaration, unless its numbers contradict it."""
    return declared if agrees(declared.get("convention"), measured) else {"convention": measured}


def _is_carried(feature: Feature) -> bool:
    return feature.numeric or (feature.dtype == "string" and feature.shape == (1,))


def _left_out(dataset: Dataset) -> tuple[LeftOut, ...]:
    features = [f for f in dataset.info.features.values() if not f.visual and not _is_carried(f)]
    files = sorted([*dataset.root.iterdir(), *(dataset.root / "meta").iterdir()])
    extra = [path for path in files if path.stem not in _OWN_FILES and not path.name.startswith(".")]
    return (
        *(LeftOut(f.key, f"features of dtype {f.dtype} are not carried over") for f in features),
        *(LeftOut(str(path.relative_to(dataset.root)), "not part of the LeRobot format") for path in extra),
    )


def _signal(shared: _Shared, feature: Feature, values: Array) -> Signal:
    role = shared.roles.get(feature.key, feature.key)
    declared = shared.declaration.get("features", {}).get(feature.key, {})
    measured = role.startswith("observation.") and role != names.COMMAND
    return Signal(
        values.astype(feature.dtype if feature.numeric else object),
        feature.names,
        tuple(declared["units"]) if declared.get("units") else None,
        "pose" if feature.names == names.POSE_COLUMNS and measured else "smooth" if measured else "held",
        declared.get("frame"),
        shared.drives.get(role, {}),
        feature.key,
    )


def _tasks(task_indices: Array, detail: _Detail) -> Array:
    used, positions = np.unique(task_indices, return_inverse=True)
    if all(number in detail.tasks for number in used.tolist()):
        return np.array([detail.tasks[number] for number in used.tolist()], dtype=object)[positions]
    if len(detail.entry.tasks) == 1 or not detail.tasks:
        return one_task("".join(detail.entry.tasks) if len(detail.entry.tasks) == 1 else "", len(task_indices))
    raise DataError(f"task_index {used.max()} is not in the table of tasks")


def _camera(feature: Feature, entry: Entry, fps: float, times: Array) -> Camera:
    try:
        return open_camera(feature, entry, fps, times)
    except DataError as error:  # it matters only if this camera is asked for
        return Camera(feature.image_format, partial(_fail, error), np.arange(len(times)))


def _fail(error: DataError, frames: Array, window: Window) -> Iterator[Array]:
    raise DataError(f"{error} (--no-video converts the rest)")


CONVERTER = Converter("lerobot", "LeRobot v3.0 or v2.1 dataset", recognises, list_episodes, load, yields=2)
