"""Write a LeRobot dataset from finished episodes, one after another."""

import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fr3ds.dataset import layout
from fr3ds.dataset.columns import Features, huggingface_metadata, to_arrow
from fr3ds.dataset.files_v2 import V2Files
from fr3ds.dataset.files_v3 import V3Files
from fr3ds.dataset.info import write_json
from fr3ds.dataset.stats import Spool, Tally, stats_entry
from fr3ds.dataset.video_join import Clip
from fr3ds.episode import Array


@dataclass(frozen=True)
class FinishedEpisode:
    columns: Mapping[str, Array]  # (T, *shape)
    tasks: list[tuple[str, int]]  # runs of text and frames
    clips: Mapping[str, Clip]
    histograms: Mapping[str, Array]  # (channels, levels) pixel counts


@dataclass(frozen=True)
class Earlier:
    """What a v3.0 dataset holds already, when episodes are added to it."""

    root: Path | None = None
    info: Mapping[str, Any] = field(default_factory=dict)
    tasks: tuple[str, ...] = ()
    columns: Iterable[Mapping[str, Array]] = ()  # all of its rows, in blocks, for the statistics
    histograms: Mapping[str, Array] = field(default_factory=dict)


def write_dataset(
    root: Path,
    episodes: Iterable[FinishedEpisode],
    features: Features,
    fps: float,
    robot: str | None,
    sizes: layout.FileSizes,
    version: str = layout.VERSION,
    earlier: Earlier = Earlier(),
) -> None:
    """`features` is info.json's entry; the index columns are added to it."""
    indices = {key: {"dtype": dtype, "shape": [1], "names": None} for key, dtype in layout.INDEX_COLUMNS.items()}
    features = {**features, **indices, **features}
    keys, metadata = [key for key, f in features.items() if f["dtype"] != "video"], huggingface_metadata(features)
    (root / "meta").mkdir(parents=True, exist_ok=True)
    tasks = {text: number for number, text in reversed(list(enumerate(earlier.tasks)))}
    texts = list(earlier.tasks)
    count, frames = (earlier.info.get(f"total_{name}", 0) for name in ("episodes", "frames"))
    with ExitStack() as stack:
        tally = Tally(features, Spool(stack.enter_context(tempfile.TemporaryFile(dir=root))), earlier.histograms)
        for block in earlier.columns:
            tally.collect(block)
        files = (
            V3Files(root, features, fps, sizes, earlier.root)
            if version == layout.VERSION
            else V2Files(root, features, fps, sizes)
        )
        stack.enter_context(closing(files))
        for episode in episodes:
            own_texts, runs = zip(*episode.tasks, strict=True)
            for text in own_texts:
                if tasks.setdefault(text, len(texts)) == len(texts):
                    texts.append(text)
            ticks = np.arange(sum(runs))[:, None]
            columns = {
                **episode.columns,
                "timestamp": (ticks / fps).astype(np.float32),
                "frame_index": ticks,
                "episode_index": np.full_like(ticks, count),
                "index": ticks + frames,
                "task_index": np.repeat([tasks[text] for text in own_texts], runs)[:, None],
            }
            row = {"episode_index": count, "tasks": list(dict.fromkeys(own_texts)), "length": len(ticks)}
            table = pa.table({key: to_arrow(columns[key]) for key in keys}, metadata=metadata)
            files.append(row, frames, table, episode.clips, tally.add(columns, episode.histograms))
            frames, count = frames + len(ticks), count + 1
        own_entries = files.finish(texts)
        write_json(root / layout.STATS, {key: stats_entry(values, frames) for key, values in tally.overall().items()})
    if tally.histograms:
        counts = {"feature": list(tally.histograms), "counts": [h.ravel() for h in tally.histograms.values()]}
        pq.write_table(pa.table(counts), root / layout.HISTOGRAMS, compression="zstd")
    info = {"codebase_version": version, "robot_type": robot, "chunks_size": sizes.files_per_chunk, "fps": fps}
    totals = {"total_episodes": count, "total_frames": frames, "total_tasks": len(texts)}
    splits = earlier.info.get("splits") or {}  # new episodes cannot be placed among several
    totals["splits"] = splits if len(splits) > 1 else {"train": f"0:{count}"}
    write_json(root / layout.INFO, {**info, **totals, **own_entries, **earlier.info, **totals, "features": features})
