"""Where things lie in a LeRobot dataset."""

from dataclasses import dataclass

VERSION = "v3.0"
INFO = "meta/info.json"
STATS = "meta/stats.json"
TASKS = "meta/tasks.parquet"
DECLARATION = "meta/fr3ds.json"
DECLARATION_VERSION = 1
EPISODES_PATH = "meta/episodes/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"

V2_EPISODES, V2_STATS, V2_TASKS = "meta/episodes.jsonl", "meta/episodes_stats.jsonl", "meta/tasks.jsonl"

# The columns that every dataset has, with their dtypes.
INDEX_COLUMNS = {
    "timestamp": "float32",
    "frame_index": "int64",
    "episode_index": "int64",
    "index": "int64",
    "task_index": "int64",
}

TOLERANCE_S = 1e-4  # how far lerobot lets a frame lie from the time it asks for
MAX_VIDEO_S = 1024  # float32 times meet the tolerance up to here, with margin


@dataclass(frozen=True)
class FileSizes:
    """When the writer starts a new file, and a new chunk folder. The defaults are lerobot's."""

    data_mb: float = 100
    video_mb: float = 200
    files_per_chunk: int = 1000

    def locate(self, file_number: int) -> dict[str, int]:
        chunk, file = divmod(file_number, self.files_per_chunk)
        return {"chunk_index": chunk, "file_index": file}
