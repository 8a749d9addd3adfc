"""Work out a dataset's episodes from its data files, trusting the episode table only where it holds."""

from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from fr3ds.dataset.data_file import data_file
from fr3ds.dataset.read import Dataset, Entry, VideoWindow
from fr3ds.dataset.video_index import count_frames
from fr3ds.errors import DataError
from fr3ds.wording import ranges


@dataclass
class Salvage:
    entries: list[Entry] = field(default_factory=list)  # in order; those that were found have a `span`
    tasks: dict[int, str] = field(default_factory=dict)
    lost_files: dict[Path, str] = field(default_factory=dict)  # unreadable, and of no known episode
    repairs: list[str] = field(default_factory=list)
    thinned: dict[int, int] = field(
        default_factory=dict
    )  # episodes that lost rows but kept their times: the old length


def salvage(dataset: Dataset) -> Salvage:
    result = Salvage()
    try:
        listed = dataset.entries
    except DataError as error:
        listed = []
        result.repairs.append(f"episodes are taken from the data files, since {error}")
    try:
        result.tasks = dataset.tasks
    except DataError as error:
        result.repairs.append(f"task text is taken from the episode table, since {error}")
    result.entries = _match(dataset, listed, result)
    numbers = [entry.index for entry in result.entries]
    if numbers != list(range(len(numbers))):
        result.repairs.append("episodes are numbered again, since their numbers repeat or skip")
    totals = (len(numbers), sum(entry.length for entry in result.entries))
    if totals != tuple(dataset.info.raw.get(f"total_{name}") for name in ("episodes", "frames")):
        result.repairs.append("the totals in info.json were wrong and are counted again")
    for template_key in ("data_path", "video_path"):
        if foreign := dataset.info.foreign_placeholders(template_key):
            result.repairs.append(f"{template_key} is written anew, since lerobot cannot fill in {{{foreign[0]}}}")
    if not dataset.per_episode_files:
        for key in dataset.info.keys("video"):
            _extend_windows(key, dataset.info.fps, result)
            _mend_windows(dataset, key, result)
    return result


def _match(dataset: Dataset, listed: list[Entry], result: Salvage) -> list[Entry]:
    """Pair the table's rows with the runs of rows on disk. Where a number repeats, they pair in order."""
    runs: dict[int, deque[tuple[Path, range]]] = defaultdict(deque)
    named = {entry.data for entry in listed}
    for path in dataset.data_paths():
        try:
            for number, rows in _runs(path):
                runs[number].append((path, rows))
        except DataError as error:
            if path not in named:
                result.lost_files[path] = str(error)
    entries, corrected = [], []
    for entry in listed:
        if runs[entry.index]:
            path, rows = runs[entry.index].popleft()
            if (entry.data, entry.length) != (path, len(rows)):
                corrected.append(entry.index)
            if len(rows) < entry.length and abs(_last_time(path, rows) * dataset.info.fps + 1 - entry.length) < 0.5:
                result.thinned[entry.index] = entry.length
            entry = replace(entry, data=path, length=len(rows), span=rows)
        entries.append(entry)
    left = sorted((path, rows.start, number, rows) for number, queue in runs.items() for path, rows in queue)
    strays = [_unlisted(dataset, number, path, rows) for path, _, number, rows in left]
    if corrected:
        result.repairs.append(f"the file or length of episode {ranges(corrected)} is corrected from the data")
    if strays and listed:
        result.repairs.append(f"episode {ranges(e.index for e in strays)} is in the data but was not in the table")
    entries += strays
    return sorted(entries, key=lambda e: e.index) if len({e.index for e in entries}) == len(entries) else entries


def _last_time(path: Path, rows: range) -> float:
    try:
        return float(data_file(path).arrays(rows, ["timestamp"])["timestamp"][-1, 0])
    except (DataError, ValueError, TypeError):  # the episode says so when it is loaded
        return np.nan


def _runs(path: Path) -> list[tuple[int, range]]:
    """A run also ends where the frame number and the clock both start again."""
    file, runs = data_file(path), []
    restarts = np.empty(0, int)
    if file.row_count and {"frame_index", "timestamp"} <= set(file.keys):
        frames, times = file.whole("frame_index")[:, 0], file.whole("timestamp")[:, 0]
        restarts = np.flatnonzero((frames[1:] == 0) & (frames[:-1] > 0) & (times[1:] < times[:-1])) + 1
    for number, spans in file.runs.items():
        for rows in spans:
            inside = restarts[np.searchsorted(restarts, rows.start, "right") : np.searchsorted(restarts, rows.stop)]
            runs += [(number, range(a, b)) for a, b in pairwise([rows.start, *inside.tolist(), rows.stop])]
    return runs


def _unlisted(dataset: Dataset, number: int, path: Path, rows: range) -> Entry:
    if dataset.per_episode_files:
        return replace(dataset.v2_entry(number, len(rows), ()), data=path, span=rows)
    videos: dict[str, VideoWindow | None] = dict.fromkeys(dataset.info.keys("video"))
    return Entry(number, len(rows), (), path, videos, span=rows, splits=dataset.splits.of(number))


def _extend_windows(key: str, fps: float, result: Salvage) -> None:
    """A window that ends at its last frame's time takes that frame in. If it is another's, that shows next."""
    extended = []
    for position, entry in enumerate(result.entries):
        if (window := entry.videos[key]) and window.ends_on_last_frame(entry.length, fps):
            whole = replace(window, end=window.start + entry.length / fps)
            result.entries[position] = replace(entry, videos=entry.videos | {key: whole})
            extended.append(entry.index)
    if extended:
        result.repairs.append(f"the video window of {key} in episode {ranges(extended)} now ends after its last frame")


def _mend_windows(dataset: Dataset, key: str, result: Salvage) -> None:
    """A window that cannot be right is rebuilt if only one reading fits the files, and dropped if not."""
    fps, entries = dataset.info.fps, result.entries
    counts: dict[Path, int] = {}
    named = {window.path for entry in entries if (window := entry.videos[key])}
    for path in sorted({*(dataset.root / "videos" / key).glob("*/*.mp4"), *named}):
        with suppress(DataError):  # its episodes say so when they are loaded
            counts[path] = count_frames(path)
    placed = [(window, position) for position, entry in enumerate(entries) if (window := entry.videos[key])]
    placed.sort(key=lambda pair: (pair[0].path, pair[0].start))
    doubtful = {
        n
        for window, n in placed
        if abs(window.frames(fps) - result.thinned.get(entries[n].index, entries[n].length)) > 0.5
    }
    for (window, position), (following, other) in pairwise(placed):
        if window.path == following.path and entries[position].length - (following.start - window.start) * fps > 0.5:
            doubtful |= {position, other}
    outside = any(w.start < -0.5 / fps or w.end * fps > counts.get(w.path, 0) + 0.5 for w, _ in placed)
    if not (doubtful or outside or len(placed) < len(entries)):
        return
    if windows := _end_to_end([entry.length for entry in entries], counts, fps):
        result.repairs.append(f"the video windows of {key} are rebuilt, as its files hold exactly one image a frame")
    else:
        windows = [None if position in doubtful else entry.videos[key] for position, entry in enumerate(entries)]
    result.entries = [replace(e, videos=e.videos | {key: w}) for e, w in zip(entries, windows, strict=True)]


def _end_to_end(lengths: list[int], counts: dict[Path, int], fps: float) -> list[VideoWindow | None]:
    """The episodes laid one after another in the files, or nothing unless they fill each file exactly."""
    windows: list[VideoWindow | None] = []
    for path, frames in counts.items():
        used = 0
        while used < frames and len(windows) < len(lengths):
            start, used = used, used + lengths[len(windows)]
            windows.append(VideoWindow(path, start / fps, used / fps))
        if used != frames:
            return []
    return windows if len(windows) == len(lengths) else []
