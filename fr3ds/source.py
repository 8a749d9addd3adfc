"""What a converter is: it recognises a format, lists its episodes cheaply, and loads one."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from fr3ds.episode import Episode, ImageFormat, check_length
from fr3ds.errors import DataError, reading


@dataclass(frozen=True, slots=True)
class Outline:
    """What the pipeline must know of an episode before it loads any."""

    frames: int
    rate: float  # Hz
    state_names: tuple[str, ...]
    cameras: Mapping[str, ImageFormat]
    stamp: str  # changes whenever the episode's files do
    commanded: Literal["arm", "gripper", "nothing"]  # how much of the leader's command is on record
    convention: str | None = None  # of an action that the source has already
    uneven: bool = False  # the rate is only typical, so the converter resamples
    outcome: Literal["success", "failed", "unknown"] = "unknown"
    keep_if_failed: bool = True
    detail: Any = None  # the converter's own; it must pickle

    def __post_init__(self) -> None:
        check_length(self.frames)


@dataclass(frozen=True, slots=True)
class Listing:
    """One episode of a source. Without an outline, `problem` or `discarded` says why."""

    path: Path
    member: str = ""  # the episode's name inside `path`
    outline: Outline | None = None
    problem: str | None = None
    discarded: str | None = None  # the recorder marked it as not to be used

    @property
    def place(self) -> str:
        return f"{self.path}: {self.member}" if self.member else str(self.path)


@dataclass(frozen=True)
class Converter:
    """A raw format. Its functions never write, and report bad data as `DataError`."""

    name: str
    description: str
    recognises: Callable[[Path], bool]
    list_episodes: Callable[[Path], Iterator[Listing]]
    # (path, outline.detail, fps) -> the episode, in pieces if its clock has long gaps.
    # Only a source with an uneven clock uses `fps`; the pipeline retimes the others.
    load: Callable[[Path, Any, float], list[Episode]]


def listed(path: Path, member: str, outline: Callable[[], Outline]) -> Listing:
    """List one episode, so that damage in it does not hide its neighbours."""
    try:
        with reading("the episode"):
            return Listing(path, member, outline())
    except DataError as error:
        return Listing(path, member, problem=str(error))


def file_stamp(*paths: Path) -> str:
    stats = [path.stat() for path in paths]
    return f"{len(stats)}-{sum(s.st_size for s in stats)}-{sum(s.st_mtime_ns for s in stats)}"
