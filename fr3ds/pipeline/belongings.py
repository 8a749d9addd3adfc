"""Carry over what source datasets hold beside their episodes: task tables, further metadata, and side files."""

import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fr3ds.dataset import layout
from fr3ds.dataset.data_file import open_parquet
from fr3ds.errors import DataError, reading
from fr3ds.pipeline.ledger import Ledger
from fr3ds.pipeline.part import Converted
from fr3ds.source import Belongings

_TEXT = (".json", ".jsonl", ".csv", ".tsv", ".yaml", ".yml")
_ARRAYS = (".parquet", ".npy", ".npz", ".pkl", ".pt", ".safetensors", ".h5", ".hdf5")


@dataclass
class _Source:
    places: dict[int, tuple[int, int]] = field(default_factory=dict)  # by its episode: the new number and first row
    altered: bool = False


class Carried:
    def __init__(self, start: Belongings | None) -> None:
        self._sources = {start: _Source()} if start else {}
        self._copies: dict[str, Path] = {}  # by name in the new dataset
        self._tables: dict[str, list[Belongings]] = {}  # likewise: those whose rows are renumbered
        self.tasks: tuple[str, ...] = ()
        self.info: dict[str, Any] = {}
        self.modality: Mapping[str, Any] | None = None
        self.arrow_types: dict[str, Any] = {}

    def add(self, belongings: Belongings | None, episode: Converted, number: int, first_row: int) -> None:
        if belongings:
            source = self._sources.setdefault(belongings, _Source())
            source.altered |= episode.altered
            if episode.number is not None:
                source.places[episode.number] = number, first_row

    def settle(self, ledger: Ledger, appending: bool, episodes: int, used_tasks: Collection[str]) -> None:
        """Decide what can be kept, and name the rest. Where sources differ, the first counts."""
        for own, source in self._sources.items():
            self.arrow_types = {**own.arrow_types, **self.arrow_types}
            kept = [old for old, (new, _) in source.places.items() if old == new]
            unchanged = not source.altered and len(kept) == own.episodes == episodes
            if not appending and (unchanged or own.has_references):
                self.tasks = tuple(dict.fromkeys([*self.tasks, *own.tasks]))
            else:
                for text in (text for text in own.unused_tasks if text not in used_tasks):
                    ledger.leave_out(f"the task {text!r}", "no episode has it")
            if appending:
                for name in own.files:
                    ledger.leave_out(name, "an append adds only episodes")
                continue
            for key, value in own.info.items():
                if self.info.setdefault(key, value) != value:
                    ledger.leave_out(f"{key} in {own.root / layout.INFO}", "an earlier source has another")
            if own.modality and (self.modality or own.modality) != own.modality:
                ledger.leave_out(str(own.root / layout.MODALITY), "an earlier source has another")
            self.modality = self.modality or own.modality
            for name in own.files:
                if reason := self._take(own, name, unchanged, bool(source.places)):
                    ledger.leave_out(name, reason)

    def entry(self, key: str, made: dict[str, Any], fps: float) -> dict[str, Any]:
        """A feature's entry in info.json, with whatever else its first source said of it."""
        further = next((dict(own.entries[key]) for own in self._sources if key in own.entries), {})
        if "fps" in further:
            further["fps"] = fps
        return made | {name: value for name, value in further.items() if made.get(name) is None}

    def write(self, root: Path) -> list[str]:
        """Returns the files' names."""
        for name, path in self._copies.items():
            shutil.copyfile(path, layout.new_file(root, name))
        for name, sources in self._tables.items():
            with reading(f"the side file {name}"):
                tables = [_renumbered(own.root / name, self._sources[own].places) for own in sources]
                _write_by_episode(layout.new_file(root, name), pa.concat_tables(tables, promote_options="permissive"))
        return [*self._copies, *self._tables]

    def forget_files(self) -> None:
        """They are where they belong already."""
        self._copies, self._tables, self.modality = {}, {}, None

    def _take(self, own: Belongings, name: str, unchanged: bool, placed: bool) -> str | None:
        """Returns why a side file cannot come along, if it cannot."""
        path = own.root / name
        if not unchanged and placed and name not in self._copies and _has_episode_rows(path):
            self._tables.setdefault(name, []).append(own)
        elif not unchanged and _may_describe_episodes(path):
            return "it may describe the episodes as they were before this conversion"
        elif name in self._tables or self._copies.setdefault(name, path) != path:
            return "an earlier source has a file of this name"
        return None


def _has_episode_rows(path: Path) -> bool:
    try:
        return path.suffix == ".parquet" and "episode_index" in open_parquet(path).schema_arrow.names
    except DataError:
        return False


def _may_describe_episodes(path: Path) -> bool:
    if path.suffix.lower() in _TEXT:
        with path.open("rb") as file:
            return "stats" in path.name or b"episode" in path.name.encode() + file.read(2**20).lower()
    return path.suffix.lower() in _ARRAYS or "episode" in path.name


def _renumbered(path: Path, places: Mapping[int, tuple[int, int]]) -> pa.Table:
    """The rows of the episodes that are kept, with their new `episode_index` and `index`."""
    table = pq.ParquetFile(path).read()
    table = table.filter(np.isin(table["episode_index"].to_numpy(), list(places)))
    numbers, first_rows = np.array([places[n] for n in table["episode_index"].to_pylist()], np.int64).reshape(-1, 2).T
    changed = {"episode_index": numbers}
    if {"index", "frame_index"} <= set(table.column_names):
        changed["index"] = first_rows + table["frame_index"].to_numpy()
    for name, values in changed.items():
        position = table.column_names.index(name)
        table = table.set_column(position, table.field(name), pa.array(values).cast(table.field(name).type))
    return table


def _write_by_episode(path: Path, table: pa.Table) -> None:
    """In order, a row group for each episode, as lerobot writes its scores."""
    table = table.sort_by("episode_index")
    starts = np.flatnonzero(np.diff(table["episode_index"].to_numpy(), prepend=-1)).tolist()
    with pq.ParquetWriter(path, table.schema) as writer:
        for start, stop in zip(starts, [*starts[1:], len(table)], strict=False):
            writer.write_table(table.slice(start, stop - start))
