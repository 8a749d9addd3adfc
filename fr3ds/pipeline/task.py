"""Convert one source episode into a part. This is the whole job of a worker."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from fr3ds.dataset.identity import fingerprint, measured_keys
from fr3ds.dataset.layout import MAX_VIDEO_S, V2_VERSION
from fr3ds.dataset.video_join import Clip
from fr3ds.episode import Array, Episode, Signal, Window, one_task
from fr3ds.errors import DataError, reading
from fr3ds.names import ACTION, ACTION_EE, AUGMENTED
from fr3ds.pipeline.action import with_action
from fr3ds.pipeline.discover import Found
from fr3ds.pipeline.frames import copyable_clip, encode_clip, sampled_histogram, with_calibration
from fr3ds.pipeline.part import Part, Piece
from fr3ds.pipeline.plan import Recipe
from fr3ds.signals.resample import resample

NO_TASK = "unspecified task"


@dataclass(frozen=True, slots=True)
class Job:
    found: Found
    recipe: Recipe
    part: Part
    dry_run: bool  # read the numbers and one image of each camera
    threads: int  # cameras at a time
    known: Path | None  # a file with the fingerprints of the episodes that the dataset has already


def run_jobs(jobs: list[Job]) -> list[str | None]:
    return [run_job(job) for job in jobs]


def run_job(job: Job) -> str | None:
    """Returns what is wrong with the episode, if it is bad."""
    found = job.found
    try:
        with reading("the episode"):
            loaded = found.converter.load(
                found.listing.path, found.outline.detail, job.recipe.fps, list(job.recipe.videos)
            )
        episodes = [piece for episode in loaded for piece in _prepare(episode, job)]
        if job.known:
            episodes = [episode for episode in episodes if not _is_known(episode, _fingerprints(job.known))]
        converted = [_convert(episode, number, job) for number, episode in enumerate(episodes)]
    except DataError as error:
        return str(error)
    job.part.save([piece for piece, _ in converted], [arrays for _, arrays in converted])
    return None


def _prepare(episode: Episode, job: Job) -> list[Episode]:
    recipe = job.recipe
    episode.check()
    columns = _columns(episode)
    provenance = {"source": job.found.source, "fingerprint": fingerprint(columns, columns), **episode.provenance}
    if job.found.outline.outcome != "unknown":
        provenance["outcome"] = job.found.outline.outcome
    episode = replace(episode, provenance=provenance, cameras={key: episode.cameras[key] for key in recipe.videos})
    episode = with_calibration(episode, recipe.videos, recipe.square)
    if recipe.task is not None:
        episode = replace(episode, tasks=one_task(recipe.task.strip(), len(episode)))
    elif (episode.tasks == "").any():
        episode = replace(episode, tasks=np.where(episode.tasks == "", NO_TASK, episode.tasks))
        episode = episode.noting(f"the source has no task text, so it is '{NO_TASK}'; set it with --task")
    had_action, retimed = episode.declared.get("action"), episode.fps != recipe.fps
    if retimed:
        (episode,) = resample(episode, np.arange(len(episode)) / episode.fps, recipe.fps)
    episode = with_action(episode, recipe, retimed)
    ours = episode.declared.get("action_ee", {}) if ACTION_EE in episode.signals else {}
    relabelled = episode.declared.get("action") != had_action and (recipe.noise or ours.get("target") != "command")
    if recipe.ee.requested or (ACTION in episode.signals and not had_action) or (ours and (retimed or relabelled)):
        from fr3ds.pipeline.ee_action import with_ee_action  # pinocchio and SciPy are slow to import

        episode = with_ee_action(
            episode, recipe.ee, from_command=recipe.commanded == "arm" and recipe.action != AUGMENTED
        )
    elif (retimed or recipe.noise) and ACTION_EE in episode.signals:
        episode = episode.leaving_out(ACTION_EE, "it would no longer match the action; --ee-scale derives it again")
    pieces = math.ceil(len(episode) / math.floor(MAX_VIDEO_S * recipe.fps)) if recipe.videos else 1
    if pieces > 1:
        episode = episode.noting(f"split, since lerobot cannot place video frames in an episode over {MAX_VIDEO_S} s")
    return [episode[start:stop] for start, stop in pairwise(len(episode) * n // pieces for n in range(pieces + 1))]


def _columns(episode: Episode) -> dict[str, Array]:
    return {signal.written_as or key: signal.values for key, signal in episode.signals.items()}


@lru_cache(maxsize=1)
def _fingerprints(path: Path) -> frozenset[str]:
    return frozenset(path.read_text().split())


def _is_known(episode: Episode, known: frozenset[str]) -> bool:
    """By its source's numbers or, in a dataset that another tool wrote, by the stored ones."""
    columns = _columns(episode)
    return episode.provenance["fingerprint"] in known or fingerprint(columns, measured_keys(list(columns))) in known


def _convert(episode: Episode, number: int, job: Job) -> tuple[Piece, dict[str, Array]]:
    recipe = job.recipe
    copies = {key: copyable_clip(episode.cameras[key], video, recipe.fps) for key, video in recipe.videos.items()}
    if recipe.version == V2_VERSION:  # its video files start and end with their episodes
        copies = {key: clip if clip and clip.exact else None for key, clip in copies.items()}

    def film(position: int, key: str) -> tuple[Clip, Array]:
        camera, copy = episode.cameras[key], copies[key]
        if copy is not None:
            return copy, sampled_histogram(camera)
        path = job.part.file(f"{number}.{position}.mp4")
        clip, counts = encode_clip(camera, recipe.videos[key], recipe.square, recipe.fps, path)
        return replace(clip, path=path.name), counts

    filmed = {}
    if job.dry_run:
        for camera in episode.cameras.values():
            list(camera.read(camera.frames[-1:], Window(0, 0, 2, 2)))
    else:
        with ThreadPoolExecutor(job.threads) as threads:
            run = threads.map if job.threads > 1 else map
            filmed = dict(zip(copies, run(film, range(len(copies)), copies), strict=True))
    if any(copies.values()):
        episode = episode.noting("video is copied, not re-encoded")
    signals = {signal.written_as or key: signal for key, signal in episode.signals.items()}
    piece = Piece(
        tasks=[(text, len(list(run))) for text, run in groupby(episode.tasks.tolist())],
        features={key: _feature(signal) for key, signal in signals.items()},
        clips={key: clip for key, (clip, _) in filmed.items()},
        robot=episode.robot,
        declared=episode.declared,
        provenance=episode.provenance,
        notes=list(episode.notes),
        left_out=list(episode.left_out),
    )
    return piece, _columns(episode) | {key: counts for key, (_, counts) in filmed.items()}


def _feature(signal: Signal) -> dict[str, Any]:
    return {
        "dtype": "string" if signal.values.dtype == object else signal.values.dtype.name,
        "shape": signal.values.shape[1:],
        "names": signal.names,
        "units": signal.units,
        "frame": signal.frame,
    }
