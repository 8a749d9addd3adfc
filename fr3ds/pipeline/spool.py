"""Episodes that have been read and wait for a worker, so that no source is read twice."""

import pickle
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

from fr3ds.episode import Episode

MEMORY_BYTES = 16 * 2**20  # past this, they wait on disk


class Spool:
    def __init__(self, path: Path) -> None:
        self._path, self._in_memory = path, 0
        self.clear()

    def keep(self, episode: Episode) -> Callable[[Collection[str]], Episode]:
        """Returns a function that gives it back, with the cameras that are wanted. That function pickles."""
        packed = pickle.dumps(episode, pickle.HIGHEST_PROTOCOL)
        if self._in_memory + len(packed) <= MEMORY_BYTES:
            self._in_memory += len(packed)
            return partial(_from_memory, packed)
        with self._path.open("ab") as file:
            offset = file.tell()
            file.write(packed)
        return partial(_from_disk, self._path, offset)

    def clear(self) -> None:
        self._path.unlink(missing_ok=True)


def _from_memory(packed: bytes, cameras: Collection[str]) -> Episode:
    return _with_only(pickle.loads(packed), cameras)


def _from_disk(path: Path, offset: int, cameras: Collection[str]) -> Episode:
    with path.open("rb") as file:
        file.seek(offset)
        return _with_only(pickle.load(file), cameras)


def _with_only(episode: Episode, cameras: Collection[str]) -> Episode:
    """A camera that is not wanted must not shorten the episode by its clock."""
    kept = (track for track in episode.tracks if track.signals or track.cameras.keys() <= set(cameras))
    return replace(episode, tracks=tuple(kept))
