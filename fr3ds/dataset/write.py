"""Write a LeRobot v3.0 dataset from finished episodes, one after another."""

import json
import math
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fr3ds.dataset import layout
from fr3ds.dataset.columns import huggingface_metadata, nested_lists, to_arrow
from fr3ds.dataset.stats import STATISTICS, Spool, summarise, summarise_histogram
from fr3ds.dataset.video_join import Clip, VideoWriter
from fr3ds.episode import Array

EPISODES_PER_FILE = 1000  # each is a row group, and readers parse a file's whole footer

Features = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class FinishedEpisode:
    columns: Mapping[str, Array]  # (T, *shape)
    tasks: list[tuple[str, int]]  # runs of text and frames
    clips: Mapping[str, Clip]
    histograms: Mapping[str, Array]  # (channels, levels) pixel counts


def write_dataset(
    root: Path,
    episodes: Iterable[FinishedEpisode],
    features: Features,
    fps: float,
    robot: str | None,
    sizes: layout.FileSizes,
) -> None:
    """`features` is info.json's entry, without the index columns."""
    features = {**features, **index_features()}
    (root / "meta").mkdir(parents=True)
    tasks: dict[str, int] = {}
    frames = count = 0
    with ExitStack() as stack:
        stats = _Stats(features, Spool(stack.enter_context(tempfile.TemporaryFile(dir=root))))
        data = stack.enter_context(closing(_DataWriter(root, features, sizes)))
        table = _EpisodeTable(root, sizes)
        videos = {
            key: stack.enter_context(closing(VideoWriter(root, key, fps, sizes)))
            for key, feature in features.items()
            if feature["dtype"] == "video"
        }
        for episode in episodes:
            texts, runs = zip(*episode.tasks, strict=True)
            length = sum(runs)
            ticks = np.arange(length)[:, None]
            columns = {
                **episode.columns,
                "timestamp": (ticks / fps).astype(np.float32),
                "frame_index": ticks,
                "episode_index": np.full_like(ticks, count),
                "index": ticks + frames,
                "task_index": np.repeat([tasks.setdefault(text, len(tasks)) for text in texts], runs)[:, None],
            }
            row: dict[str, Any] = {"episode_index": count, "tasks": list(dict.fromkeys(texts)), "length": length}
            row |= {f"data/{name}": value for name, value in data.append(columns).items()}
            row |= {"dataset_from_index": frames, "dataset_to_index": frames + length}
            for key, video in videos.items():
                row |= {f"videos/{key}/{name}": v for name, v in video.append(episode.clips[key]).items()}
            table.append(row, stats.add(columns, episode.histograms))
            frames, count = frames + length, count + 1
        table.flush()
        overall = stats.overall()
    write_json(
        root / layout.STATS,
        {
            key: {**dict(zip(STATISTICS, values.tolist(), strict=True)), "count": [frames]}
            for key, values in overall.items()
        },
    )
    _write_tasks(root / layout.TASKS, list(tasks))
    info = {
        "codebase_version": layout.VERSION,
        "robot_type": robot,
        "total_episodes": count,
        "total_frames": frames,
        "total_tasks": len(tasks),
        "chunks_size": sizes.files_per_chunk,
        "data_files_size_in_mb": math.ceil(sizes.data_mb),
        "video_files_size_in_mb": math.ceil(sizes.video_mb),
        "fps": fps,
        "splits": {"train": f"0:{count}"},
        "data_path": layout.DATA_PATH,
        "video_path": layout.VIDEO_PATH if videos else None,
        "features": features,
    }
    write_json(root / layout.INFO, info)


def index_features() -> Features:
    return {key: {"dtype": dtype, "shape": [1], "names": None} for key, dtype in layout.INDEX_COLUMNS.items()}


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    with path.open("w", encoding="utf-8") as file:
        json.dump(content, file, indent=2, allow_nan=False)


def _write_tasks(path: Path, tasks: list[str]) -> None:
    """lerobot reads this file with pandas and takes the text from the index."""
    columns = [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
        for name, kind, dtype in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ]
    pandas = {"index_columns": ["task"], "column_indexes": [], "columns": columns}
    content = {"task_index": np.arange(len(tasks)), "task": tasks}
    pq.write_table(pa.table(content, metadata={"pandas": json.dumps(pandas)}), path)


def _new_file(root: Path, template: str, location: Mapping[str, int]) -> Path:
    path = root / template.format(**location)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


class _DataWriter:
    """The files under data/, with one row group per episode."""

    def __init__(self, root: Path, features: Features, sizes: layout.FileSizes) -> None:
        self._root, self._sizes = root, sizes
        self._keys = [key for key, feature in features.items() if feature["dtype"] != "video"]
        self._metadata = huggingface_metadata(features)
        self._writer: pq.ParquetWriter | None = None
        self._file_number = -1
        self._bytes = self._episodes = 0

    def append(self, columns: Mapping[str, Array]) -> dict[str, int]:
        table = pa.table({key: to_arrow(columns[key]) for key in self._keys}, metadata=self._metadata)
        size = sum(columns[key].nbytes for key in self._keys)
        full = self._bytes + size > self._sizes.data_mb * 2**20 or self._episodes == EPISODES_PER_FILE
        if self._writer is None or full:
            self.close()
            self._file_number += 1
            self._bytes = self._episodes = 0
            path = _new_file(self._root, layout.DATA_PATH, self._sizes.locate(self._file_number))
            self._writer = pq.ParquetWriter(
                path, table.schema, use_dictionary=False, write_statistics=list(layout.INDEX_COLUMNS)
            )
        self._writer.write_table(table, row_group_size=len(table))
        self._bytes, self._episodes = self._bytes + size, self._episodes + 1
        return self._sizes.locate(self._file_number)

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()


class _EpisodeTable:
    """The files under meta/episodes/."""

    def __init__(self, root: Path, sizes: layout.FileSizes) -> None:
        self._root, self._sizes = root, sizes
        self._rows: list[dict[str, Any]] = []
        self._stats: list[dict[str, Array]] = []
        self._file_number = 0

    def append(self, row: dict[str, Any], stats: dict[str, Array]) -> None:
        self._rows.append(row)
        self._stats.append(stats)
        if len(self._rows) == EPISODES_PER_FILE:
            self.flush()

    def flush(self) -> None:
        if not self._rows:
            return
        columns: dict[str, Any] = {name: [row[name] for row in self._rows] for name in self._rows[0]}
        counts = nested_lists(np.array(columns["length"])[:, None])
        for key in self._stats[0]:
            by_statistic = np.stack([stats[key] for stats in self._stats], axis=1)
            for name, values in zip(STATISTICS, by_statistic, strict=True):
                columns[f"stats/{key}/{name}"] = nested_lists(values)
            columns[f"stats/{key}/count"] = counts
        location = self._sizes.locate(self._file_number)
        columns |= {f"meta/episodes/{name}": [value] * len(self._rows) for name, value in location.items()}
        pq.write_table(pa.table(columns), _new_file(self._root, layout.EPISODES_PATH, location))
        self._rows, self._stats, self._file_number = [], [], self._file_number + 1


class _Stats:
    """Statistics by feature, each (len(STATISTICS), *shape): per episode as they pass, overall at the end."""

    def __init__(self, features: Features, spool: Spool) -> None:
        self._shapes = {key: f["shape"] for key, f in features.items() if f["dtype"] not in ("video", "string")}
        self._spool = spool
        self._histograms: dict[str, Array] = {}

    def add(self, columns: Mapping[str, Array], histograms: Mapping[str, Array]) -> dict[str, Array]:
        flat = [columns[key].reshape(len(columns[key]), -1).T for key in self._shapes]
        rows = np.ascontiguousarray(np.concatenate(flat, dtype=np.float64))
        self._spool.add(rows)
        self._histograms = {key: self._histograms.get(key, 0) + counts for key, counts in histograms.items()}
        return self._by_feature(summarise(rows), histograms)

    def overall(self) -> dict[str, Array]:
        return self._by_feature(self._spool.summarise(), self._histograms)

    def _by_feature(self, summary: Array, histograms: Mapping[str, Array]) -> dict[str, Array]:
        stats, start = {}, 0
        for key, shape in self._shapes.items():
            stop = start + math.prod(shape)
            stats[key], start = summary[:, start:stop].reshape(-1, *shape), stop
        return stats | {key: summarise_histogram(counts) for key, counts in histograms.items()}
