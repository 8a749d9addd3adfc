"""Make one dataset of the finished parts."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fr3ds import __version__
from fr3ds.dataset import layout
from fr3ds.dataset.info import write_json
from fr3ds.dataset.ownership import file_digest
from fr3ds.dataset.video_encode import video_feature
from fr3ds.dataset.write import Earlier, FinishedEpisode, write_dataset
from fr3ds.errors import DataError
from fr3ds.names import ACTION, ACTION_EE, STATE
from fr3ds.pipeline.append import Existing
from fr3ds.pipeline.inherited_rig import treatment
from fr3ds.pipeline.ledger import Ledger
from fr3ds.pipeline.part import Part, Piece
from fr3ds.pipeline.plan import Recipe
from fr3ds.source import ReadOptions
from fr3ds.wording import count, some

SAME_TOOL_M = 0.005


@dataclass(frozen=True)
class Contents:
    """What the dataset will hold."""

    frames: int
    features: dict[str, dict[str, Any]]  # as in info.json
    tasks: list[str]
    robot: str | None
    declaration: dict[str, Any]  # meta/fr3ds.json


def survey(parts: Sequence[tuple[str, Part]], recipe: Recipe, ledger: Ledger, existing: Existing | None) -> Contents:
    """`parts` has each part's place in the sources. A column is written only if every episode has it."""
    first = existing.as_piece() if existing else None
    first_place = str(existing.root) if existing else parts[0][0]
    columns = dict(first.features if first else {})
    unfit: dict[str, str] = {}
    robots: Counter[str] = Counter()
    tasks: dict[str, None] = {}
    origins: list[Any] = []
    seen: dict[str, str] = {}
    copied: set[str] = set()
    calibrations: dict[str, int] = {}
    readings: list[Any] = []
    credits: dict[str, None] = {}
    licences: list[str | None] = []
    frames = 0
    if existing and first:
        origins, frames, tasks = list(existing.origins), first.frames, {text: None for text, _ in first.tasks[:-1]}
        calibrations = {
            json.dumps(entry): number for number, entry in enumerate(first.declared.get("calibrations", []))
        }
        credits = dict.fromkeys(first.declared.get("credit", "").splitlines())
        licences = [origin.get("licence") or first.declared.get("licence") for origin in origins]
        robots.update({first.robot: len(origins)} if first.robot else {})
    for place, part in parts:
        for piece in part.pieces():
            first = first or piece
            for key in dict.fromkeys([*columns, *piece.features]):
                if key not in unfit and (reason := _misfit(key, first, piece, first_place, place)):
                    unfit[key] = reason
            columns = piece.features | columns
            twin = seen.setdefault(piece.provenance["fingerprint"], place) != place
            ledger.record(place, [*piece.notes, *piece.left_out, *["the same numbers as an earlier episode"] * twin])
            robots.update([piece.robot] if piece.robot else [])
            tasks |= dict.fromkeys(text for text, _ in piece.tasks)
            copied |= {key for key, clip in piece.clips.items() if Path(clip.path).is_absolute()}
            origins.append(origin := dict(piece.provenance))
            if "calibration" in origin:  # many episodes share one
                origin["calibration"] = calibrations.setdefault(json.dumps(origin["calibration"]), len(calibrations))
            readings.append(piece.declared.get("reading"))
            licences.append(origin.get("licence") or piece.declared.get("licence"))
            credits |= dict.fromkeys(piece.declared.get("credit", "").splitlines())
            frames += piece.frames
    assert first is not None
    _check_treatments(origins, len(existing.origins) if existing else 0, ledger)
    if len(set(licences)) > 1:
        origins = [
            origin | {"licence": name} if name else origin for origin, name in zip(origins, licences, strict=True)
        ]
    read_as = _reading(recipe.reading) or (
        first.declared.get("reading") if existing or readings.count(readings[0]) == len(readings) else None
    )
    if ACTION_EE in first.features and _tools_differ(origins):
        unfit.setdefault(ACTION_EE, "the episodes' tools differ by over 5 mm; convert each tool's logs apart")
    if existing and len(robots) > 1:
        raise DataError(f"Cannot append: {first_place} and the new episodes are of other robots ({some(robots)}).")
    for key, reason in unfit.items():
        if existing and key in first.features:
            raise DataError(f"Cannot append, since {key} differs: {reason}. Convert these logs apart.")
        if key in (STATE, ACTION) or (key == ACTION_EE and recipe.ee.requested):
            raise DataError(f"These episodes cannot share a dataset. {key}: {reason}.")
        ledger.leave_out(key, reason)
    columns = {key: feature for key, feature in first.features.items() if key not in unfit}
    features = {key: {name: f[name] for name in ("dtype", "shape", "names")} for key, f in columns.items()}
    features |= {key: video_feature(video, recipe.fps, key not in copied) for key, video in recipe.videos.items()}
    features = existing.features if existing else features
    declaration = {
        **{
            key: value
            for key, value in first.declared.items()
            if key not in ("reading", "side_files") and (key != ACTION_EE or ACTION_EE in columns)
        },
        **({"reading": read_as} if read_as else {}),
        "format_version": layout.DECLARATION_VERSION,
        "written_by": f"fr3ds {__version__}",
        "licence": _common_licence(set(licences), ledger),
        **({"credit": "\n".join(credits)} if credits else {}),
        **({"calibrations": list(map(json.loads, calibrations))} if calibrations else {}),
        "features": {key: {"units": f["units"], "frame": f["frame"]} for key, f in columns.items() if f["units"]},
        "episodes": origins,
    }
    if len(robots) > 1:
        kinds = ", ".join(f"{robot} ({count(number, 'episode')})" for robot, number in robots.items())
        ledger.leave_out("robot_type", f"the sources name several robots: {kinds}")
    return Contents(frames, features, list(tasks), next(iter(robots)) if len(robots) == 1 else None, declaration)


def _reading(options: ReadOptions) -> dict[str, Any]:
    """What an append needs to read its logs as these were read."""
    shaping = {name: getattr(options, name) for name in ("wrench_window", "fix_kuka_orientation")}
    return {name: value for name, value in ({"rig": options.rig and options.rig.content()} | shaping).items() if value}


def _check_treatments(origins: list[Any], earlier: int, ledger: Ledger) -> None:
    """Tared and raw forces must not meet unnoticed. The first `earlier` episodes are those of the dataset."""
    old, new = ({treatment(origin) for origin in part} - {None} for part in (origins[:earlier], origins[earlier:]))
    if old and (odd := new - old):
        raise DataError(
            f"Cannot append: the dataset's episodes had {min(map(str, old))} applied, but the new ones {min(map(str, odd))}. "
            "Leave out --rig to apply what the dataset records, or convert all the logs again with --overwrite."
        )
    if len(new) > 1:
        ledger.note(f"the episodes differ in what a rig applied: {'; '.join(sorted(map(str, new)))}")


def _common_licence(licences: set[str | None], ledger: Ledger) -> str | None:
    if licences == {"cc-by-sa-4.0", "cc-by-nc-4.0"}:  # RH20T's two; each episode's own is kept beside it
        return "cc-by-nc-4.0"
    if len(licences) > 1:
        names = some(sorted(name or "none stated" for name in licences))
        ledger.note(f"the episodes' licences differ ({names}); each keeps its own, and a card lists them all")
    return next(iter(licences)) if len(licences) == 1 else None


def _misfit(key: str, first: Piece, piece: Piece, first_place: str, place: str) -> str | None:
    ours, theirs = first.features.get(key), piece.features.get(key)
    if ours is None or theirs is None:
        return f"not every episode has it (first {first_place if ours is None else place})"
    meanings = first.declared.get(key, {}), piece.declared.get(key, {})
    for aspect in sorted(meanings[0].keys() & meanings[1].keys()):
        if meanings[0][aspect] != meanings[1][aspect]:
            return f"its {aspect} is {meanings[0][aspect]} in {first_place} but {meanings[1][aspect]} in {place}"
    for aspect in ("dtype", "shape", "names", "units", "frame"):
        stated = aspect not in ("units", "frame") or (ours[aspect] and theirs[aspect])
        if stated and ours[aspect] != theirs[aspect]:
            return f"its {aspect} is {ours[aspect]} in {first_place} but {theirs[aspect]} in {place}"
    return None


def _tools_differ(origins: list[Any]) -> bool:
    positions = [origin["tool"]["pose"][:3] for origin in origins if "tool" in origin]
    return bool(positions) and float(np.ptp(positions, axis=0).max()) > SAME_TOOL_M


def assemble(
    root: Path,
    parts: Sequence[Part],
    contents: Contents,
    recipe: Recipe,
    sizes: layout.FileSizes,
    existing: Existing | None,
    advance: Callable[[int], None],
) -> None:
    def episodes() -> Iterator[FinishedEpisode]:
        for part in parts:
            for piece, arrays in part.contents():
                clips = {key: replace(c, path=str(part.folder / c.path)) for key, c in piece.clips.items()}
                yield FinishedEpisode(arrays, piece.tasks, clips, {key: arrays[key] for key in clips})
            advance(1)

    earlier = existing.earlier() if existing else Earlier()
    write_dataset(root, episodes(), contents.features, recipe.fps, contents.robot, sizes, recipe.version, earlier)
    declaration = dict(contents.declaration)
    if (root / layout.MODALITY).exists():
        declaration["side_files"] = {layout.MODALITY: file_digest(root / layout.MODALITY)}
    write_json(root / layout.DECLARATION, declaration)
