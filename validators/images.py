"""Do the cameras show something? This decodes a sample of the frames, or with --deep all of them."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from fr3ds.arrays import Array
from fr3ds.dataset.info import Feature
from fr3ds.dataset.read import Entry
from fr3ds.errors import DataError, reading
from fr3ds.validators.findings import DROP, REPAIR, RESTORE, Check, Frames
from fr3ds.validators.scan import Scan

DECODE = Check("image-decode", "error", "An image cannot be decoded.", RESTORE)
BLACK = Check("camera-black", "warning", "A camera's image is black, or one flat colour.", DROP)
FROZEN = Check(
    "camera-frozen", "warning", "A camera's image stands still for a second or more while the arm moves.", DROP
)
IMAGE_STATS = Check(
    "image-stats",
    "warning",
    "A camera's stored mean or deviation is absent or unlike its images: an overflow, a merge, or swapped red and blue.",
    REPAIR,
)
CHECKS = (DECODE, BLACK, FROZEN, IMAGE_STATS)

DECODE_ALL_PIXELS = 10**8  # a camera with fewer takes a fraction of a second, so nothing is sampled
SPREAD_EPISODES, SUSPECT_EPISODES, SAMPLED_FRAMES = 12, 4, 6
THUMBNAIL = (32, 24)
SAME_LEVELS = 3  # of 255 in a thumbnail; an encoder varies this much on one image
FROZEN_S = 1.0


@dataclass
class _Viewing:
    """What the decoded frames of one episode showed."""

    entry: Entry
    problem: str | None = None
    blank: list[int] = field(default_factory=list)  # ticks
    stills: list[list[int]] = field(default_factory=list)  # runs of ticks with one image
    moments: list[Any] = field(default_factory=list)  # by frame: (2, 3) mean and mean square of each colour


def run(scan: Scan) -> None:
    cameras = [feature for feature in scan.info.features.values() if feature.visual]
    entries = [entry for entry in scan.entries if scan.rows_of(entry)] if cameras else []
    if not entries:
        scan.findings.skip("no episode is readable" if cameras else "there is no video", *CHECKS)
        return
    with ThreadPoolExecutor(min(16, scan.cores)) as threads:
        for feature in cameras:
            height, width = feature.image_size
            present = _with_images(feature, entries)
            if not present:
                scan.findings.skip(f"{feature.key} has no video files", *CHECKS)
                continue
            everything = scan.deep or height * width * sum(entry.length for entry in present) <= DECODE_ALL_PIXELS
            chosen = present if everything else _sample(scan, feature, present)
            viewings = list(threads.map(lambda entry: _view(scan, feature, entry, everything), chosen))  # noqa: B023
            for viewing in viewings:
                _report(scan, feature.key, viewing)
            if not feature.depth and (moments := [np.mean(v.moments, axis=0) for v in viewings if v.moments]):
                _check_stats(scan, feature.key, np.array(moments))
            if not everything:
                scan.findings.skip("only a sample of the frames was decoded; --deep decodes all", DECODE, BLACK, FROZEN)


def _with_images(feature: Feature, entries: list[Entry]) -> list[Entry]:
    if feature.dtype == "image":
        return entries
    exists = cache(Path.exists)
    return [entry for entry in entries if (window := entry.videos[feature.key]) and exists(window.path)]


def _sample(scan: Scan, feature: Feature, entries: list[Entry]) -> list[Entry]:
    """Episodes from all over, and those with the smallest packets: black and frozen video compress best."""
    chosen = set(np.linspace(0, len(entries) - 1, SPREAD_EPISODES).round().astype(int).tolist())
    sizes = np.array([scan.packet_sizes.get((feature.key, entry.index), (np.inf, np.inf)) for entry in entries])
    chosen.update(np.argsort(sizes, axis=0, kind="stable")[:SUSPECT_EPISODES].ravel().tolist())
    return [entries[position] for position in sorted(chosen)]


def _view(scan: Scan, feature: Feature, entry: Entry, everything: bool) -> _Viewing:
    import cv2  # OpenCV and PyAV are slow to import

    from fr3ds.dataset.cameras import images_at, open_camera

    viewing, times = _Viewing(entry), scan.timestamps_of(entry)
    assert times is not None
    try:
        with reading(feature.key):
            camera = open_camera(feature, entry, scan.info.fps, times)
    except DataError:  # the structure and video checks say why
        return viewing
    last = len(camera.frames) - 1
    ticks = np.arange(last + 1) if everything else np.unique(np.linspace(0, last, SAMPLED_FRAMES).round().astype(int))
    anchor = None
    try:
        for tick, image in zip(ticks.tolist(), images_at(camera, ticks), strict=True):
            small = cv2.resize(image, THUMBNAIL, interpolation=cv2.INTER_AREA)
            mean, deviation = (values.ravel() for values in cv2.meanStdDev(image))
            viewing.moments.append([mean / 255, (mean**2 + deviation**2) / 255**2])
            if deviation.max() < 1 or (not feature.depth and small.max() < 10):
                viewing.blank.append(tick)
                anchor = None
            elif anchor is not None and cv2.norm(small, anchor, cv2.NORM_INF) <= SAME_LEVELS:
                viewing.stills[-1].append(tick)
            else:
                anchor = small
                viewing.stills.append([tick])
    except DataError as error:
        viewing.problem = str(error)
    return viewing


def _report(scan: Scan, key: str, viewing: _Viewing) -> None:
    episode, blank = viewing.entry.index, viewing.blank
    if viewing.problem:
        scan.findings.add(DECODE, viewing.problem, subject=key, episodes=[episode])
    if blank and blank[-1] > 0:  # many cameras start on one dark frame
        message = f"{key} is blank in {len(blank)} of {len(viewing.moments)} frames seen of episode {episode}"
        scan.findings.add(BLACK, message, subject=key, frames=[Frames(episode, blank[0], blank[-1], len(blank))])
    for ticks in viewing.stills:
        seconds = (ticks[-1] - ticks[0]) / scan.info.fps
        if len(ticks) > 2 and seconds >= FROZEN_S and _arm_moves(scan, viewing.entry, ticks[0], ticks[-1]):
            message = f"{key} shows one image for {seconds:.1f} s of episode {episode} while the arm moves"
            frames = [Frames(episode, ticks[0], ticks[-1], ticks[-1] - ticks[0] + 1)]
            scan.findings.add(FROZEN, message, subject=key, frames=frames, value=seconds)


def _arm_moves(scan: Scan, entry: Entry, first: int, last: int) -> bool:
    """Whether most of the state's dimensions cover a fair part of what they do in the episode."""
    rows = scan.rows_of(entry)
    if not scan.body or rows is None:
        return True
    state = np.hstack([scan.column(group.feature)[rows, group.columns] for group in scan.body]).astype(np.float64)
    spans = np.ptp(state, axis=0)
    moving = spans > 0
    return bool(moving.any() and np.median(np.ptp(state[first : last + 1], axis=0)[moving] / spans[moving]) > 0.2)


def _check_stats(scan: Scan, key: str, moments: Array) -> None:
    """`moments` is (episodes, 2, 3). Medians, since the sample favours odd episodes."""
    mean, square = np.median(moments, axis=0)
    std = np.sqrt((square - mean**2).clip(0))
    try:
        stored = scan.dataset.stats
    except DataError:  # the statistics' own check says why
        return
    if key not in stored:
        scan.findings.add(IMAGE_STATS, f"there are no statistics of {key}", subject=key)
        return
    try:
        with reading(f"the statistics of {key}"):
            stored_mean, stored_std = (np.array(stored[key][name], float).reshape(3) for name in ("mean", "std"))
    except DataError as error:
        scan.findings.add(IMAGE_STATS, str(error), subject=key)
        return
    slack = 0.05 + np.ptp(moments[:, 0], axis=0)
    for name, ours, theirs, fits in (
        ("mean", mean, stored_mean, np.abs(stored_mean - mean) <= slack),
        ("std", std, stored_std, (stored_std >= std / 2 - 0.005) & (stored_std <= 2 * std + slack)),
    ):
        if not fits.all():
            message = f"the stored {name} of {key} is {theirs.round(3).tolist()}, but its images give {ours.round(3).tolist()}"
            scan.findings.add(IMAGE_STATS, message, subject=key)
            return
