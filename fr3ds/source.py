"""What a converter is: it recognises a format, lists its episodes cheaply, and loads one."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from fr3ds.episode import Episode, ImageFormat, check_length
from fr3ds.errors import DataError, reading
from fr3ds.rig import Rig


@dataclass(frozen=True)
class ReadOptions:
    """The options that bear on how sources are read. `fr3ds convert --help` explains each."""

    rig: Rig | None = None
    fps: float | None = None
    config: int | None = None
    task_ids: frozenset[int] | None = None
    min_rating: int | None = None
    licence: str | None = None
    wrench_window: bool = False
    fix_kuka_orientation: bool = False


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
    """One episode of a source. Without an outline, `problem` or `discarded` says why. `discarded` comes first."""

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
    recognises: Callable[[ReadOptions, Path], bool]
    list_episodes: Callable[..., Iterator[Listing]]  # (options, path)
    # (path, outline.detail, fps, cameras wanted) -> the episode, in pieces if its clock has long gaps.
    # Only a source with uneven clocks uses the last two; the pipeline retimes the others.
    load: Callable[[Path, Any, float, Sequence[str]], list[Episode]]
    options: tuple[str, ...] = ()  # of `ReadOptions`, beside `fps`, that it uses
    together: bool = False  # `list_episodes` gets all of its paths at once, since an episode can lie in several
    skips_bad: bool = False  # every download has bad episodes, so they are listed and do not stop the run
    yields: int = 0  # in a folder, to formats with a lower number: notes in a table, or an earlier conversion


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


def natural_order(path: Path) -> tuple[list[str | int], str]:
    """A sorting key that puts run_10 after run_9."""
    parts = re.split(r"([0-9]+)", path.name.casefold())
    return [int(part) if position % 2 else part for position, part in enumerate(parts)], path.name
