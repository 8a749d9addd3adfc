"""Logs in tables: a file per episode, or a folder of streams with their own clocks, such as the hydraulic rig's."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fr3ds import names
from fr3ds.converters.table_columns import Table, features_of, mapping_help, own_clock
from fr3ds.converters.table_files import SUFFIXES, is_table, read_table
from fr3ds.converters.table_streams import read_clock, read_stream, tared
from fr3ds.dataset.identity import recording_fingerprints
from fr3ds.episode import Episode, LeftOut, Signal, command_like, one_task
from fr3ds.errors import DataError
from fr3ds.rig import NOTHING, TIME, Mapped, Rig, load_rig
from fr3ds.signals.clock import typical_rate
from fr3ds.signals.resample import Stream, align, clock_signal
from fr3ds.source import Converter, Listing, Outline, ReadOptions, file_stamp, listed
from fr3ds.wording import some

MAX_STREAM_FILES = 64
_GRIPPERS = {names.STATE: "observation.gripper", names.COMMAND: "observation.gripper_command"}


@dataclass(frozen=True)
class _Recording:
    template: Episode
    streams: list[Stream]  # the state's is first, if there is one


def recognises(options: ReadOptions, path: Path) -> bool:
    return _is_folder_of_streams(options.rig or Rig(), path) if path.is_dir() else is_table(path)


def recognises_hydraulic(options: ReadOptions, path: Path) -> bool:
    """Either of its two own words will do, so that an episode that lacks a file is reported."""
    streams = " ".join(file.name.lower() for file in path.glob("*.[mM][aA][tT]")) if path.is_dir() else ""
    return "diffpressure" in streams or ("jointpos" in streams and "knr_" in streams)


def list_episodes(options: ReadOptions, path: Path) -> Iterator[Listing]:
    if options.rig and options.rig.ignores(path):
        yield Listing(path, discarded="the rig file ignores it")
    else:
        yield listed(path, "", partial(_outline, path, options.rig or Rig(), options.fps))


def list_hydraulic(options: ReadOptions, path: Path) -> Iterator[Listing]:
    return list_episodes(replace(options, rig=options.rig or load_rig("grinding")), path)


def load(path: Path, detail: tuple[Rig, float | None], fps: float, wanted: Sequence[str]) -> list[Episode]:
    recording = _read(path, *detail)
    episodes = align(recording.template, recording.streams, fps)
    return [replace(episode, signals=_with_grippers(dict(episode.signals))).in_float32() for episode in episodes]


def _outline(path: Path, rig: Rig, fps: float | None) -> Outline:
    streams = _read(path, rig, fps).streams
    signals = _with_grippers({key: replace(s, values=s.values[:0]) for t in streams for key, s in t.signals.items()})
    commanded = names.COMMAND in signals and names.STATE in signals
    return Outline(
        frames=len(streams[0].times) // 10 + 1,  # only a measure of the work, since the clock is resampled
        rate=rig.fps or typical_rate(streams[0].times),
        state_names=signals[names.STATE].names or () if names.STATE in signals else (),
        cameras={},
        stamp=file_stamp(*_files(path)),
        commanded="arm" if commanded else "nothing",
        convention=None if commanded else "none",
        uneven=True,
        detail=(rig, fps),
    )


def _files(path: Path) -> list[Path]:
    return sorted(f for f in path.iterdir() if f.is_file() and not f.name.startswith(".")) if path.is_dir() else [path]


def _is_folder_of_streams(rig: Rig, folder: Path) -> bool:
    """Whether several tables each hold other features. Tables that hold the same ones are episodes."""
    files = [file for file in _files(folder) if not rig.ignores(file) and is_table(file)]
    if not 2 <= len(files) <= MAX_STREAM_FILES or any(f.suffix in (".h5", ".hdf5") for f in _files(folder)):
        return False
    if any(file.suffix.lower() in SUFFIXES for file in folder.glob("*/*")):
        return False
    seen: list[set[str]] = []
    for file in files:
        try:
            features = set(features_of(read_table(file), rig.features)) - {TIME}
        except DataError:  # it says so when it is listed
            continue
        if any(features & earlier for earlier in seen):
            return False
        seen += [features] * bool(features)
    return len(seen) > 1


def _read(path: Path, rig: Rig, fps: float | None) -> _Recording:
    streams: dict[str, Stream] = {}
    notes: list[str] = []
    left_out: list[LeftOut] = []
    tables = []
    for file in _files(path):
        wanted = not rig.names_files or any(m.is_in(file) for feature, m in rig.features.items() if feature != TIME)
        if path.is_dir() and (rig.ignores(file) or not wanted or not is_table(file)):
            left_out.append(LeftOut(file.name, "not one of the episode's streams"))
            continue
        tables.append(table := read_table(file))
        features = features_of(table, rig.features)
        clocks = {feature: own_clock(table, features, feature) for feature in features if feature != TIME}
        used = {column.read for columns in (*features.values(), filter(None, clocks.values())) for column in columns}
        if unused := [column.name for column in table.columns if column.read not in used]:
            left_out.append(LeftOut(f"columns {some(unused, 8)}", "not a known stream; --map NAME=COLUMNS keeps them"))
        left_out += table.left_out
        if clocks:
            _require_mapped(rig, [TIME], features, table)
            main_clock = read_clock(table, features, fps or rig.fps)
        for feature, own in clocks.items():
            if feature in streams:
                raise DataError(f"{file.name} holds the {feature}, but so does another file: {streams[feature].name}")
            clock = read_clock(table, {TIME: [own]}, None) if own else main_clock
            mapped = rig.features.get(feature, Mapped(""))
            streams[feature], remarks = read_stream(table, clock, feature, features[feature], mapped)
            notes += filter(None, [clock.note, *remarks])
            notes += [f"the {feature} is on the clock to its left, {own.name}"] if own else []
    if tables:
        _require_mapped(rig, [feature for feature in rig.features if feature != TIME], streams, tables[0])
    if not streams.keys() & {"state", "wrench"}:
        raise DataError("found no joints and no wrench" + "".join(f". {mapping_help(table)}" for table in tables[:3]))
    facts, provenance = rig.facts(path.name), _as_recorded(streams, rig)
    if applied := _apply_tares(streams, rig, facts.tare):
        provenance["applied"] = applied
        notes += [f"the rig's {' and '.join(steps)}: applied to the {feature}" for feature, steps in applied.items()]
    ordered = [
        streams[feature] for feature in sorted(streams, key=lambda feature: (feature != "state", feature != "wrench"))
    ]
    ordered[0] = replace(ordered[0], signals={**ordered[0].signals, **clock_signal(ordered[0].times)})
    template = Episode(
        fps=0,
        signals={},
        tasks=one_task(facts.task, 1),
        robot=rig.robot,
        declared={"licence": rig.licence} if rig.licence else {},
        provenance={**provenance, **({"split": facts.split} if facts.split else {})},
        notes=tuple(notes),
        left_out=tuple(left_out),
    )
    return _Recording(template, ordered)


def _as_recorded(streams: dict[str, Stream], rig: Rig) -> dict[str, Any]:
    """Fingerprints of the streams that no tare, mounting or rate changes."""
    samples = {}
    for feature, stream in streams.items():
        (signal,) = stream.signals.values()
        may_be_turned = feature == "wrench" or rig.features.get(feature, Mapped("")).axes
        samples[feature] = np.column_stack(
            [stream.times, np.sort(np.abs(signal.values)) if may_be_turned else signal.values]
        )
    return recording_fingerprints(samples)


def _require_mapped(rig: Rig, features: list[str], found: Collection[str], table: Table) -> None:
    for feature in features:
        mapped = rig.features.get(feature)
        if mapped and feature not in found and not mapped.optional and mapped.columns.lower() != NOTHING:
            where = f" in a file named {mapped.file}" if mapped.file != "*" else f". {mapping_help(table)}"
            raise DataError(f"found no columns {mapped.columns or 'of a usual name'} for the {feature}{where}")


def _apply_tares(streams: dict[str, Stream], rig: Rig, window: tuple[float, float] | None) -> dict[str, Any]:
    """Returns what the rig did to each feature, axes included."""
    start = max(stream.times[0] for stream in streams.values())
    applied: dict[str, Any] = {}
    for feature, mapped in rig.features.items():
        if feature in streams and mapped.axes:
            applied[feature] = {"axes": mapped.axes}
        if feature in streams and mapped.tare:
            chosen = window if isinstance(mapped.tare, bool) else mapped.tare
            if chosen is None:
                raise DataError(f"the rig tares the {feature}, but no [[episodes]] entry gives this episode a window")
            streams[feature], record = tared(streams[feature], chosen, start)
            applied[feature] = applied.get(feature, {}) | {"tare": record}
    return applied


def _with_grippers(signals: dict[str, Signal]) -> dict[str, Signal]:
    """The gripper is the last column of the state, and of the command."""
    for key, gripper_key in _GRIPPERS.items():
        if key in signals and gripper_key in signals and signals[gripper_key].values.shape[1] == 1:
            arm, gripper = signals[key], signals.pop(gripper_key)
            columns, units = (*(arm.names or ()), names.GRIPPER), (*(arm.units or ()), *(gripper.units or ("",)))
            signals[key] = replace(arm, values=np.hstack([arm.values, gripper.values]), names=columns, units=units)
    if names.COMMAND in signals and names.STATE in signals:
        state, command = signals[names.STATE], signals[names.COMMAND]
        if command.names != (state.names or ())[: len(command.names or ())]:
            raise DataError(
                f"the command has {some(command.names or (), 9)} but the state has {some(state.names or (), 9)}"
            )
        signals[names.COMMAND] = command_like(state, command.values)
    return signals


HYDRAULIC = Converter(
    "hydraulic", "folder of the hydraulic rig's .mat streams", recognises_hydraulic, list_hydraulic, load, ("rig",)
)
CONVERTER = Converter(
    "table", "CSV, TSV, Parquet, .mat or .npz table", recognises, list_episodes, load, ("rig",), yields=1
)
