"""A LeRobot v3.0 or v2.1 dataset on disk. Each part is read when it is first asked for."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from fr3ds.arrays import Array
from fr3ds.dataset import layout
from fr3ds.dataset.columns import to_numpy
from fr3ds.dataset.damage import read_metadata
from fr3ds.dataset.data_file import data_file, open_parquet
from fr3ds.dataset.fields import fields_of, stored_fields
from fr3ds.dataset.identity import Origin, declared_origins
from fr3ds.dataset.info import Feature, Info, is_dataset, read_declaration, read_info, read_json
from fr3ds.dataset.opaque import cells, declared_type
from fr3ds.dataset.splits import Splits
from fr3ds.dataset.stats import pool
from fr3ds.errors import DataError, UsageError, reading

if TYPE_CHECKING:
    from fr3ds.dataset.video_index import VideoIndex


@dataclass(frozen=True, slots=True)
class VideoWindow:
    """Where an episode lies in a video file, in seconds."""

    path: Path
    start: float
    end: float

    def frames(self, fps: float) -> float:
        return (self.end - self.start) * fps

    def ends_on_last_frame(self, length: int, fps: float) -> bool:
        """Whether `end` is the time of the last of `length` frames, where the format has the time after it."""
        return abs(self.frames(fps) + 1 - length) < 0.25

    def locate(self, index: "VideoIndex", times: Array) -> tuple[Array, Array]:
        """For (T,) times in the episode: the nearest frames, and how far off each is in seconds."""
        wanted = self.start + times
        after = np.searchsorted(index.times, wanted).clip(0, len(index.times) - 1)
        candidates = np.stack([(after - 1).clip(0), after])
        distances = np.abs(index.times[candidates] - wanted)
        return np.choose(distances.argmin(axis=0), candidates), distances.min(axis=0)


@dataclass(frozen=True, slots=True)
class Entry:
    """A row of the episode table. A place that the table leaves empty is None."""

    index: int
    length: int
    tasks: tuple[str, ...]
    data: Path | None
    videos: dict[str, VideoWindow | None]
    rows: tuple[int | None, int | None] | None = None  # v3.0: the range of `index`
    span: range | None = None  # its rows in the data file, where they have been looked up
    splits: tuple[str, ...] = ()
    fields: Mapping[str, Any] = field(default_factory=dict)  # the row's other columns, such as `success`


class Dataset:
    def __init__(self, root: str | Path, repo_id: str | None = None) -> None:
        self.root = Path(root).expanduser()
        self.name = repo_id or str(root)  # as the user would type it
        self.title = repo_id or self.root.resolve().name  # without any path
        if not is_dataset(self.root):
            if is_dataset(previous := Path(f"{self.root}{layout.PREVIOUS_SUFFIX}")) and not self.root.exists():
                raise UsageError(
                    f"An interrupted conversion left {self.name} as {previous}. Run that command again, "
                    f"or put it back: `mv {quote(str(previous))} {quote(str(self.root))}`."
                )
            cause = f"has no {layout.INFO}" if self.root.exists() else "does not exist"
            raise UsageError(
                f"{self.name} {cause}. Give a LeRobot dataset's folder; `fr3ds convert` makes one from raw logs."
            )

    @cached_property
    def info(self) -> Info:
        return read_info(self.root)

    @cached_property
    def declaration(self) -> dict[str, Any]:
        return read_declaration(self.root)

    def origins(self) -> list[Origin]:
        """What the declaration records of each of `entries`."""
        return declared_origins(self.declaration, [entry.length for entry in self.entries])

    @cached_property
    def splits(self) -> Splits:
        return Splits(self.info.raw.get("splits"))

    @property
    def per_episode_files(self) -> bool:
        return self.info.version != layout.VERSION

    @cached_property
    def tasks(self) -> dict[int, str]:
        """Task text by `task_index`, in the order of the file."""
        if self.per_episode_files:
            with reading(layout.V2_TASKS):
                return {int(row["task_index"]): str(row["task"]) for row in self.json_lines(layout.V2_TASKS)}
        with reading(layout.TASKS):
            columns = open_parquet(self.root / layout.TASKS).read().to_pydict()
            numbers = columns.pop("task_index")
            texts = next((c for c in columns.values() if any(isinstance(text, str) for text in c)), None)
            if texts is None:
                raise DataError(f"{layout.TASKS} holds no task text")
            return {int(number): text or "" for number, text in zip(numbers, texts, strict=True)}

    @cached_property
    def entries(self) -> list[Entry]:
        with reading("the episode table"):
            entries = self._v2_entries() if self.per_episode_files else self._v3_entries()
        if not entries:
            raise DataError("the episode table is missing or empty")
        return entries

    @cached_property
    def stats(self) -> dict[str, Any]:
        """The stored statistics by feature. v2.1 keeps them by episode, and readers pool them."""
        if self.info.version != layout.V2_VERSION or self.lacks_episode_stats:
            return read_json(self.root, layout.STATS)
        with reading(layout.V2_STATS):
            rows = [row["stats"] for row in self.json_lines(layout.V2_STATS)]
            return {key: pool([row[key] for row in rows]) for key in rows[0]}

    @property
    def lacks_episode_stats(self) -> bool:
        """Whether a v2.1 dataset has only the overall statistics, as GR00T's do."""
        absent = not (self.root / layout.V2_STATS).exists()
        return self.info.version == layout.V2_VERSION and absent and (self.root / layout.STATS).exists()

    def data_paths(self) -> list[Path]:
        """The data files on disk. Like lerobot, this does not ask the episode table."""
        return sorted(self.root.glob("data/*/*.parquet"))

    def first_key(self, *candidates: str) -> str | None:
        """The first of these features that the dataset has as a row of numbers."""
        features = (self.info.features.get(key) for key in candidates)
        return next((f.key for f in features if f and f.numeric and len(f.shape) == 1), None)

    def arrays(self, entry: Entry, keys: Sequence[str]) -> dict[str, Array]:
        """(T, *shape) for each key."""
        return episode_arrays(self.info, entry, keys)

    def json_lines(self, name: str) -> list[Any]:
        return [json.loads(line) for line in read_metadata(self.root, name).splitlines() if line.strip()]

    def v2_entry(self, index: int, length: int, tasks: tuple[str, ...]) -> Entry:
        chunk = index // self.info.raw.get("chunks_size", 1000)
        locate = partial(self._path, episode_chunk=chunk, episode_index=index, chunk_index=chunk, file_index=index)
        paths = {key: locate("video_path", video_key=key) for key in self.info.keys("video")}
        videos = {key: VideoWindow(p, 0.0, length / self.info.fps) if p else None for key, p in paths.items()}
        return Entry(index, length, tasks, locate("data_path"), videos, splits=self.splits.of(index))

    def _path(self, template_key: str, **values: object) -> Path | None:
        return None if None in values.values() else self.root / self.info.fill(template_key, **values)

    def _v3_entries(self) -> list[Entry]:
        cached_path = cache(self._path)
        foreign = {key: self.info.foreign_placeholders(key) for key in ("data_path", "video_path")}

        def locate(template_key: str, row: dict[str, Any], prefix: str, **values: object) -> Path | None:
            place = {name: _whole(row.get(f"{prefix}/{name}")) for name in ("chunk_index", "file_index")}
            if foreign[template_key]:
                index, chunk = int(row["episode_index"]), place["chunk_index"]
                chunk = index // self.info.raw.get("chunks_size", 1000) if chunk is None else chunk
                place |= {"episode_index": index, "episode_chunk": chunk}
                place = {name: place[name] for name in place.keys() & self.info.placeholders(template_key)}
            return cached_path(template_key, **place, **values)

        entries = []
        for path in sorted(self.root.glob("meta/episodes/*/*.parquet")):
            file = open_parquet(path)
            wanted = [name for name in file.schema_arrow.names if not name.startswith("stats/")]
            table = file.read(wanted, use_threads=False)
            for row, fields in zip(table.to_pylist(), stored_fields(table), strict=True):
                videos: dict[str, VideoWindow | None] = {}
                for key in self.info.keys("video"):
                    video = locate("video_path", row, f"videos/{key}", video_key=key)
                    start, end = (row.get(f"videos/{key}/{side}_timestamp") for side in ("from", "to"))
                    placed = video and all(time is not None and math.isfinite(time) for time in (start, end))
                    videos[key] = VideoWindow(video, start, end) if video and placed else None
                data = locate("data_path", row, "data")
                rows = (_whole(row.get("dataset_from_index")), _whole(row.get("dataset_to_index")))
                index, length = int(row["episode_index"]), int(row["length"])
                splits = self.splits.of(index)
                entries.append(Entry(index, length, _texts(row), data, videos, rows, splits=splits, fields=fields))
        return entries

    def _v2_entries(self) -> list[Entry]:
        rows = self.json_lines(layout.V2_EPISODES)
        return [
            replace(self.v2_entry(int(row["episode_index"]), int(row["length"]), _texts(row)), fields=fields_of(row))
            for row in rows
        ]


def rows_of(entry: Entry) -> tuple[Path, range]:
    if entry.data is None:
        raise DataError(f"the episode table names no data file for episode {entry.index}")
    return entry.data, entry.span or data_file(entry.data).rows_of(entry.index)


def episode_arrays(info: Info, entry: Entry, keys: Sequence[str]) -> dict[str, Array]:
    """(T, *shape) for each key; (T, 1) Python values for an opaque feature."""
    path, rows = rows_of(entry)
    table, arrays = data_file(path).table(rows, keys), {}
    for key in keys:
        feature = info.features.get(key)
        with reading(str(path)):
            if feature and feature.opaque:
                arrays[key] = cells(table[key], declared_type(key, feature.raw))
            else:
                arrays[key] = to_numpy(table[key], key)
        if feature and feature.numeric:
            check_shape(arrays[key], feature, path)
    return arrays


def undeclared_types(info: Info, entry: Entry) -> dict[str, pa.DataType]:
    """The stored Arrow types of the opaque features whose entries do not tell them, for `Extras.arrow_types`."""
    keys = [key for key, f in info.features.items() if f.opaque and declared_type(key, f.raw) is None]
    if not keys:
        return {}
    schema = open_parquet(rows_of(entry)[0]).schema_arrow
    return {key: schema.field(key).type for key in keys if key in schema.names}


def check_shape(values: Array, feature: Feature, path: Path) -> None:
    if values.shape[1:] != feature.shape or values.dtype.kind not in "biuf":
        kind = values.dtype.name if values.dtype.kind in "biuf" else "non-numeric"
        raise DataError(
            f"{feature.key} in {path} is {kind} {list(values.shape[1:])}, "
            f"but {layout.INFO} says {feature.dtype} {list(feature.shape)}"
        )


def _whole(value: Any) -> int | None:
    """pandas stores a column of integers as floats once one cell is empty."""
    return None if value is None or not math.isfinite(value) else int(value)


def _texts(row: dict[str, Any]) -> tuple[str, ...]:
    tasks = row.get("tasks") or ()
    return (tasks,) if isinstance(tasks, str) else tuple(map(str, tasks))
