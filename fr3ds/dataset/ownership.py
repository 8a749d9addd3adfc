"""Which files in a folder or a repo are a dataset's own. fr3ds deletes no other file."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fr3ds.dataset import layout
from fr3ds.dataset.read import Dataset
from fr3ds.errors import DataError

_METADATA = {layout.INFO, layout.STATS, layout.DECLARATION, layout.HISTOGRAMS}
_EPISODE_TABLE = re.compile(r"meta/episodes/chunk-\d+/file-\d+\.parquet")
_DATA_FILE = re.compile(r"data/chunk-\d+/(file-|episode_)\d+\.parquet")
_VIDEO_FILE = re.compile(r"videos/([^/]+/chunk-\d+/file-|chunk-\d+/[^/]+/episode_)\d+\.mp4")
_READ_AS_DATASET = re.compile(r"(data|meta/episodes)/[^/]+/[^/]+\.parquet")


def is_metadata(name: str) -> bool:
    """Whether a path in a dataset is that of the format's metadata, in any version."""
    tables = (layout.TASKS, layout.V2_EPISODES, layout.V2_STATS, layout.V2_TASKS)
    return name in _METADATA or name in tables or _EPISODE_TABLE.fullmatch(name) is not None


def is_numbered_data(name: str) -> bool:
    return _DATA_FILE.fullmatch(name) is not None


def is_numbered_video(name: str) -> bool:
    return _VIDEO_FILE.fullmatch(name) is not None


def is_read_as_dataset(name: str) -> bool:
    """lerobot takes every such file for a part of the dataset, whatever the episode table says."""
    return _READ_AS_DATASET.fullmatch(name) is not None


def owned_files(dataset: Dataset) -> set[str]:
    """The paths, from the dataset's root, of its metadata and of what that points at. Not all need exist."""
    root = dataset.root
    owned = {name for name in _names(root, "meta/**/*") if is_metadata(name)}
    try:
        paths = {entry.data for entry in dataset.entries}
        paths |= {window.path for entry in dataset.entries for window in entry.videos.values() if window}
        owned |= {path.relative_to(root).as_posix() for path in paths if path}
    except DataError:  # without its table, a dataset is known only by the format's numbered names
        owned |= set(filter(is_numbered_data, _names(root, "data/*/*")))
        owned |= set(filter(is_numbered_video, _names(root, "videos/*/*/*")))
    return owned | unchanged_side_files(dataset)


def unchanged_side_files(dataset: Dataset) -> set[str]:
    """The files beyond the format that fr3ds wrote, as long as nobody has edited them."""
    with suppress(DataError):
        written = dataset.declaration.get("side_files", {})
        present = {name: dataset.root / name for name in written if ".." not in name.split("/") and name[:1] != "/"}
        return {name for name, path in present.items() if path.is_file() and file_digest(path) == written[name]}
    return set()


def files_in(folder: Path) -> Iterator[Path]:
    """All that is not a folder, at any depth. Links to folders are neither listed nor followed."""
    return (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def lies_inside(path: Path, root: Path) -> bool:
    """Whether a file is really in the dataset, and not a link to some other file on this machine.

    In the Hub's cache, and in a copy made of links, every file is a link, and the dataset is where info.json is.
    """
    folder = (root / layout.INFO).resolve().parent
    homes = [root.resolve(), folder.parent] if folder.name in ("meta", "blobs") else [root.resolve()]
    return any(path.resolve().is_relative_to(home) for home in homes)


def _names(root: Path, pattern: str) -> list[str]:
    return [path.relative_to(root).as_posix() for path in root.glob(pattern)]
