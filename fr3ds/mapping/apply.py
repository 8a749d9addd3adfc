"""Map a log: from streams to features, each still on its own clock."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from fr3ds import names
from fr3ds.dataset.identity import recording_fingerprints
from fr3ds.episode import Episode, Track, one_task
from fr3ds.errors import DataError
from fr3ds.log import Log
from fr3ds.mapping.cameras import camera_keys, in_millimetres
from fr3ds.mapping.columns import choose, mapping_help
from fr3ds.mapping.rig import NOTHING, TIME, Mapped, Rig, Seconds
from fr3ds.mapping.tracks import Reading, SheetReader, with_clock
from fr3ds.schema.groups import Convention
from fr3ds.signals.clock import typical_rate
from fr3ds.source import Commanded, Outline


def map_log(log: Log, fps: float | None, cameras: Collection[str] | None = None) -> Episode:
    """`fps` is the rate of a table without a clock. `cameras` are the keys of those that are wanted; None for all."""
    rig, facts = log.rig, log.rig.facts(log.path)
    reading = _read_sheets(log, rig.recorded_fps or fps or rig.fps)
    tracks = sorted(reading.tracks, key=lambda t: (names.STATE not in t.signals, names.WRENCH not in t.signals))
    provenance = dict(log.provenance)
    if log.sheets[0].is_table:
        provenance |= _as_recorded(tracks, reading, rig)
    if turned := {name: {"axes": m.axes} for name, m in rig.features.items() if m.axes and name in reading.keys}:
        provenance["applied"] = turned
        reading.notes += [f"the rig's axes: applied to the {name}" for name in turned]
    rate = _rate_of_rows(log, reading)
    tracks[0] = replace(tracks[0], times=np.arange(len(tracks[0].times)) / rate) if rate else with_clock(tracks[0])
    tares = _tare_windows(reading, rig, facts.tare)
    tracks = [replace(track, tares={key: tares[key] for key in track.signals if key in tares}) for track in tracks]
    tracks = _with_cameras(tracks, log, cameras, provenance)
    if log.end is not None:
        start = max(track.times[0] for track in tracks)
        if log.end <= start:
            raise DataError("its stated end lies before its recording")
        tracks.append(Track("its stated end", np.array([start, log.end]), splits=False))
    splits = (facts.split,) if facts.split else log.splits
    declared = {**log.declared, "licence": rig.licence} if rig.licence else dict(log.declared)
    return Episode(
        fps=rate,
        signals={},
        tasks=one_task(facts.task or log.task, 1),
        tracks=tuple(tracks),
        robot=rig.robot or log.robot,
        declared=declared if rig.acts else declared | {"action": {"convention": Convention.NONE}},
        provenance=provenance | {"split": splits[0]} if splits else provenance,
        splits=splits,
        notes=(*log.notes, *reading.notes),
        left_out=(*log.left_out, *reading.left_out),
    )


def outline_of(episode: Episode, log: Log) -> Outline:
    signals = {key: signal for track in episode.tracks for key, signal in track.signals.items()}
    parts = (names.STATE, names.GRIPPER_STATE) if names.STATE in signals else ()
    commanded: Commanded = "nothing"
    if names.COMMAND in signals and (names.STATE in signals or log.rig.acts):
        commanded = "arm"
    elif names.GRIPPER_COMMAND in signals and log.rig.acts:
        commanded = "gripper"
    times = episode.tracks[0].times
    return Outline(
        frames=len(times) if episode.fps else len(times) // 10 + 1,  # a fast clock will be thinned
        rate=episode.fps or log.rig.fps or typical_rate(times),
        state_names=tuple(name for key in parts if key in signals for name in signals[key].names or ()),
        cameras={key: camera.format for track in episode.tracks for key, camera in track.cameras.items()},
        commanded=commanded,
        convention=None if commanded == "arm" or log.rig.acts else Convention.NONE,
        uneven=not episode.fps,
        splits=log.splits,
    )


def _read_sheets(log: Log, fps: float | None) -> Reading:
    reading, rig = Reading(), log.rig
    choices = [choose(sheet, rig) for sheet in log.sheets]
    for sheet, choice in zip(log.sheets, choices, strict=True):
        if sheet.is_table and choice.features.keys() - {TIME}:
            _require_mapped(TIME, choice.features, rig, mapping_help(sheet))
    found = {feature for choice in choices for feature in choice.features}
    for feature in sorted(rig.features.keys() - found - {TIME}, key=list(rig.features).index):
        _require_mapped(feature, found, rig, mapping_help(log.sheets[0]) if log.sheets else "It has no table")
    if not found & ({"state", "wrench", "command"} if rig.acts else {"state", "wrench"}):
        raise DataError("found no joints and no wrench" + "".join(f". {mapping_help(s)}" for s in log.sheets[:3]))
    for sheet, choice in zip(log.sheets, choices, strict=True):
        SheetReader(sheet, choice, rig, reading).read(fps)
    return reading


def _require_mapped(feature: str, found: Collection[str], rig: Rig, advice: str) -> None:
    mapped = rig.features.get(feature)
    if mapped and feature not in found and not mapped.optional and mapped.columns.lower() != NOTHING:
        where = f" in a file named {mapped.file}" if mapped.file != "*" else f". {advice}"
        wanted = mapped.columns.replace("|", " or ") or "of a usual name"
        raise DataError(f"found no {'columns ' if rig.usual_names else ''}{wanted} for the {feature}{where}")


def _rate_of_rows(log: Log, reading: Reading) -> float:
    """0 unless the rows are frames."""
    sheet = log.sheets[0]
    if sheet.rate and sheet.rate_assumed and not log.rig.recorded_fps:
        reading.notes.append(
            f"the log does not state its rate, so {sheet.rate:g} Hz is assumed; --recorded-fps says another"
        )
    return (log.rig.recorded_fps if sheet.rate_assumed else None) or sheet.rate or 0


def _as_recorded(tracks: list[Track], reading: Reading, rig: Rig) -> dict[str, Any]:
    """Fingerprints of the streams that no tare, mounting or rate changes."""
    features, samples = {key: feature for feature, key in reading.keys.items()}, {}
    for track in tracks:
        for key, signal in track.signals.items():
            may_be_turned = key == names.WRENCH or rig.features.get(features[key], Mapped()).axes
            values = np.sort(np.abs(signal.values)) if may_be_turned else signal.values
            samples[features[key]] = np.column_stack([track.times, values])
    return recording_fingerprints(samples)


def _tare_windows(reading: Reading, rig: Rig, of_episode: Seconds | None) -> dict[str, Seconds]:
    windows = {}
    for feature, mapped in rig.features.items():
        if mapped.tare and feature in reading.keys:
            window = of_episode if isinstance(mapped.tare, bool) else mapped.tare
            if window is None:
                raise DataError(f"the rig tares the {feature}, but no [[episodes]] entry gives this episode a window")
            windows[reading.keys[feature]] = window
    return windows


def _with_cameras(
    tracks: list[Track], log: Log, wanted: Collection[str] | None, provenance: dict[str, Any]
) -> list[Track]:
    """Their calibration goes into `provenance`."""
    first, own_tracks = tracks[0], []
    for name, key in camera_keys(log.cameras, log.rig).items():
        if wanted is not None and key not in wanted:
            continue
        footage = log.cameras[name]()
        camera = in_millimetres(name, key, footage.camera, log.rig)
        if footage.calibration:
            provenance.setdefault("calibration", {})[key] = footage.calibration
        if footage.times is not None:
            title = f"the camera {names.camera_name(key)}"
            own_tracks.append(Track(title, footage.times, {}, {key: camera}, False, footage.least_gap))
        elif len(camera.frames) == len(first.times):
            first = replace(first, cameras={**first.cameras, key: camera})
        else:
            raise DataError(
                f"the camera {name} has {len(camera.frames)} frames where the episode has {len(first.times)}"
            )
    return [first, *tracks[1:], *own_tracks]
