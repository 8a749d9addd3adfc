"""Where things lie in a LeRobot dataset."""

from dataclasses import dataclass
from pathlib import Path

VERSION = "v3.0"
INFO = "meta/info.json"
STATS = "meta/stats.json"
TASKS = "meta/tasks.parquet"
DECLARATION = "meta/fr3ds.json"
DECLARATION_VERSION = 1
HISTOGRAMS = "meta/fr3ds_histograms.parquet"  # so that image statistics stay exact when episodes are added
EPISODES_PATH = "meta/episodes/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"

PREVIOUS_SUFFIX = ".fr3ds-previous"  # of a dataset's folder, in the moment in which it is replaced

V2_EPISODES, V2_STATS, V2_TASKS = "meta/episodes.jsonl", "meta/episodes_stats.jsonl", "meta/tasks.jsonl"

V2_VERSION, MODALITY = "v2.1", "meta/modality.json"
V2_DATA_PATH = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
V2_VIDEO_PATH = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"

# The columns that every dataset has, with their dtypes.
INDEX_COLUMNS = {
    "timestamp": "float32",
    "frame_index": "int64",
    "episode_index": "int64",
    "index": "int64",
    "task_index": "int64",
}

# The keys of info.json that the writer sets itself. Any others are the user's.
OWN_INFO_KEYS = frozenset(
    {"codebase_version", "robot_type", "fps", "features", "splits", "storage_format"}
    | {"total_episodes", "total_frames", "total_tasks", "total_videos", "total_chunks"}
    | {"chunks_size", "data_files_size_in_mb", "video_files_size_in_mb", "data_path", "video_path"}
)

TOLERANCE_S = 1e-4  # how far lerobot lets a frame lie from the time it asks for
MAX_VIDEO_S = 1024  # float32 times meet the tolerance up to here, with margin


@dataclass(frozen=True)
class FileSizes:
    """When the writer starts a new file, and a new chunk folder. The defaults are lerobot's."""

    data_mb: float = 100
    video_mb: float = 200
    files_per_chunk: int = 1000


def new_file(root: Path, name: str) -> Path:
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    return root / name
