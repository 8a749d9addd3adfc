"""The files of a v2.1 dataset, for openpi and GR00T: a parquet file and a video for each episode."""

import json
from collections.abc import Mapping
from contextlib import ExitStack, closing
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa

from fr3ds import names
from fr3ds.dataset import layout
from fr3ds.dataset.columns import Features, parquet_writer
from fr3ds.dataset.info import Feature, write_json
from fr3ds.dataset.stats import stats_entry
from fr3ds.dataset.video_join import Clip, VideoWriter
from fr3ds.episode import Array


class V2Files:
    def __init__(self, root: Path, features: Features, fps: float, sizes: layout.FileSizes) -> None:
        self._root, self._features, self._fps, self._per_chunk = root, features, fps, sizes.files_per_chunk
        self._cameras = [key for key, feature in features.items() if feature["dtype"] == "video"]
        self._open = ExitStack()
        self._episodes, self._stats = (
            self._open.enter_context((root / name).open("w")) for name in (layout.V2_EPISODES, layout.V2_STATS)
        )
        self._count = 0

    def append(
        self, row: dict[str, Any], first_index: int, table: pa.Table, clips: Mapping[str, Clip], stats: dict[str, Array]
    ) -> None:
        place = {"episode_chunk": self._count // self._per_chunk, "episode_index": self._count}
        with parquet_writer(layout.new_file(self._root, layout.V2_DATA_PATH.format(**place)), table.schema) as writer:
            writer.write_table(table)
        for key in self._cameras:
            path = partial(layout.new_file, self._root, layout.V2_VIDEO_PATH.format(video_key=key, **place))
            with closing(VideoWriter(path, self._fps, 0)) as video:
                video.append(clips[key])
        entries = {key: stats_entry(values, len(table)) for key, values in stats.items()}
        print(json.dumps(row), file=self._episodes)
        print(json.dumps({"episode_index": self._count, "stats": entries}), file=self._stats)
        self._count += 1

    def finish(self, tasks: list[str]) -> dict[str, Any]:
        """Returns this version's entries of info.json."""
        lines = (json.dumps({"task_index": number, "task": text}) + "\n" for number, text in enumerate(tasks))
        (self._root / layout.V2_TASKS).write_text("".join(lines))
        modality = {
            "state": self._groups(names.STATE, "state"),
            "action": self._groups(names.ACTION, "actions"),
            "video": {names.camera_name(key): {"original_key": key} for key in self._cameras},
            "annotation": {"human.task_description": {"original_key": "task_index"}},
        }
        write_json(self._root / layout.MODALITY, modality)
        return {
            "total_videos": self._count * len(self._cameras),
            "total_chunks": -(-self._count // self._per_chunk),
            "data_path": layout.V2_DATA_PATH,
            "video_path": layout.V2_VIDEO_PATH if self._cameras else None,
        }

    def close(self) -> None:
        self._open.close()

    def _groups(self, *keys: str) -> dict[str, dict[str, Any]]:
        """GR00T's slices of the state or the action: each arm, and each gripper."""
        key = next((key for key in keys if key in self._features), None)
        if key is None:
            return {}
        entry = dict(self._features[key])
        columns = Feature(key, entry["dtype"], tuple(entry["shape"]), entry).names or ("",) * entry["shape"][0]

        def group_of(column: str) -> str:
            side = next((side for side in ("left_", "right_") if column.startswith(side)), "")
            return f"{side}gripper" if names.is_gripper(column) else f"{side or 'single_'}arm"

        groups: dict[str, dict[str, Any]] = {}
        start = 0
        for name, run in groupby(columns, group_of):
            end = start + len(list(run))
            groups[f"{name}_{start}" if name in groups else name] = {"start": start, "end": end, "original_key": key}
            start = end
        return groups
