"""Convert one source episode into a part. This is the whole job of a worker."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from fr3ds.dataset.holdings import Likeness, Take
from fr3ds.dataset.identity import fingerprint, piece_fingerprint
from fr3ds.dataset.layout import MAX_VIDEO_S, V2_VERSION
from fr3ds.dataset.video_join import Clip
from fr3ds.episode import Array, Episode, Signal, Window, one_task
from fr3ds.errors import DataError, reading
from fr3ds.names import ACTION, ACTION_EE, AUGMENTED, NO_TASK
from fr3ds.pipeline.action import with_action
from fr3ds.pipeline.append import load_holdings
from fr3ds.pipeline.discover import Found
from fr3ds.pipeline.frames import copyable_clip, encode_clip, framed_at, sampled_histogram, with_calibration
from fr3ds.pipeline.part import Part, Piece
from fr3ds.pipeline.plan import Recipe
from fr3ds.signals.resample import resample


@dataclass(frozen=True, slots=True)
class Job:
    found: Found
    recipe: Recipe
    part: Part
    dry_run: bool  # read the numbers and one image of each camera
    threads: int  # cameras at a time
    holdings: Path | None  # the saved index of the dataset that is added to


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
        converted = []
        pieces = _numbered([piece for episode in loaded for piece in _prepare(episode, job)])
        for number, episode in enumerate(pieces):
            position, likeness = _look_up(episode, job)
            if likeness in (None, Likeness.SHORTER):
                piece, arrays = _convert(episode, number, job)
                converted.append((replace(piece, completes=position), arrays))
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
        whole, edges = episode.provenance["fingerprint"], [len(episode) * n // pieces for n in range(pieces + 1)]
        return [
            episode[start:stop].recording(fingerprint=piece_fingerprint(whole, number, pieces))
            for number, (start, stop) in enumerate(pairwise(edges))
        ]
    return [episode]


def _numbered(pieces: list[Episode]) -> list[Episode]:
    """The pieces of one source episode, each with its length and its own `recording` on record."""
    if len(pieces) > 1 and (whole := pieces[0].provenance.get("recording")):
        pieces = [p.recording(recording=piece_fingerprint(whole, n, len(pieces))) for n, p in enumerate(pieces)]
    return [piece.recording(frames=len(piece)) for piece in pieces]


def _columns(episode: Episode) -> dict[str, Array]:
    return {signal.written_as or key: signal.values for key, signal in episode.signals.items()}


def _look_up(episode: Episode, job: Job) -> tuple[int | None, Likeness | None]:
    """Where the dataset that is added to has this recording already, if it has."""
    if job.holdings is None:
        return None, None
    cameras = {
        key: partial(framed_at, episode.cameras[key], video, job.recipe.square)
        for key, video in job.recipe.videos.items()
    }
    take = Take(job.recipe.fps, _columns(episode), episode.provenance, cameras)
    return next(load_holdings(job.holdings).find(take), (None, None))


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
