"""Put samples from any clock on a uniform grid."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fr3ds.episode import Array, Episode, LeftOut, Signal, check_length
from fr3ds.errors import DataError
from fr3ds.names import SOURCE_TIME

USUAL_RATES = (1, 2, 5, 10, 15, 20, 25, 30, 40, 50, 60, 100, 125, 200, 250, 500, 1000)
CUTOFF = 0.4  # of the new rate: flat to 0.3, 60 dB down from just above 0.5
HALF_WIDTH = 8  # of the low-pass kernel, in new samples
TIME_SLACK = 1e-6  # s


def typical_rate(times: Array) -> float:
    """The rate in Hz of (N,) increasing times, not counting long gaps."""
    steps = np.diff(times)
    return 1 / float(steps[steps <= long_gap(times)].mean())


def usual_rate(rate: float) -> float:
    """The highest customary rate that a recording at about `rate` can fill."""
    return max((usual for usual in USUAL_RATES if usual <= rate * 1.1), default=USUAL_RATES[0])


def long_gap(times: Array) -> float:
    """The step, in seconds, beyond which motion cannot be filled in."""
    return max(0.5, 5 * float(np.median(np.diff(times))))


def continuous_signs(quaternions: Array) -> Array:
    """Flip (T, 4) quaternions so that neighbours lie in the same hemisphere."""
    flips = np.einsum("ij,ij->i", quaternions[1:], quaternions[:-1]) < 0
    return quaternions * np.concatenate([[1], np.where(np.cumsum(flips) % 2, -1, 1)])[:, None]


def resample(episode: Episode, times: Array, fps: float) -> list[Episode]:
    """Move an episode sampled at (T,) increasing `times` in seconds to `fps`, splitting it at long gaps."""
    episode.check()
    if len(times) < 2:
        raise DataError("one frame is too few to resample")
    cuts = np.flatnonzero(np.diff(times) > long_gap(times)) + 1
    spans = [slice(a, b) for a, b in pairwise([0, *cuts, len(times)])]
    usable = [span for span in spans if times[span][-1] - times[span][0] >= 1 / fps - TIME_SLACK]
    if not usable:
        raise DataError(f"the recording is shorter than two frames at {fps:g} fps")
    if len(cuts):
        episode = episode.noting("split where the recorder's clock has a long gap")
    if len(usable) < len(spans):
        stray = LeftOut("stray frames", "they lie alone between long gaps in the recorder's clock")
        episode = replace(episode, left_out=(*episode.left_out, stray))
    return [_onto_grid(episode[span], times[span] - times[span][0], fps) for span in usable]


def _onto_grid(episode: Episode, times: Array, fps: float) -> Episode:
    frames = math.floor((times[-1] + TIME_SLACK) * fps) + 1
    check_length(frames)
    grid = np.arange(frames) / fps
    latest = np.searchsorted(times, grid + TIME_SLACK, side="right") - 1
    nearest = np.searchsorted((times[1:] + times[:-1]) / 2, grid)
    thinning = typical_rate(times) > fps * 1.1

    def move(key: str, signal: Signal) -> Array:
        if key == SOURCE_TIME:
            return np.interp(grid, times, signal.values[:, 0])[:, None]
        if signal.sampling == "held" or signal.values.dtype.kind != "f":
            return signal.values[latest]
        values = signal.values.reshape(len(times), -1).astype(np.float64)
        if signal.sampling == "pose":
            values[:, 3:] = continuous_signs(values[:, 3:])
        moved = np.column_stack(
            [_low_pass(times, v, frames, fps) if thinning else np.interp(grid, times, v) for v in values.T]
        )
        if signal.sampling == "pose":
            moved[:, 3:] /= np.linalg.norm(moved[:, 3:], axis=1, keepdims=True)
        return moved.reshape(frames, *signal.values.shape[1:]).astype(signal.values.dtype)

    filters = list(episode.provenance.get("filters", []))
    if thinning:
        filters.append({"kind": "zero-phase low-pass", "cutoff_hz": CUTOFF * fps})
    return replace(
        episode,
        fps=fps,
        tasks=episode.tasks[latest],
        signals={key: replace(signal, values=move(key, signal)) for key, signal in episode.signals.items()},
        cameras={key: replace(cam, frames=cam.frames[nearest]) for key, cam in episode.cameras.items()},
        provenance={**episode.provenance, "filters": filters},
    ).noting(f"resampled to {fps:g} fps: motion {'low-passed' if thinning else 'interpolated'}, commands held")


def _low_pass(times: Array, values: Array, frames: int, fps: float) -> Array:
    """Zero-phase windowed-sinc filter of (N,) values, evaluated at `frames` ticks of `fps`."""
    factor = 2 * math.ceil(len(times) / times[-1] / fps)
    fine = np.interp(np.arange(math.floor((times[-1] + TIME_SLACK) * fps * factor) + 1) / (fps * factor), times, values)
    reach = HALF_WIDTH * factor
    kernel = np.sinc(2 * CUTOFF * np.arange(-reach, reach + 1) / factor) * np.kaiser(2 * reach + 1, 6.0)
    padded = np.pad(fine, (reach, reach + factor), mode="reflect", reflect_type="odd")
    windows = sliding_window_view(padded, len(kernel))[::factor][:frames]
    # Ringing must not carry a value, such as a closed gripper's, past anything that was recorded.
    return np.clip(np.einsum("ij,j->i", windows, kernel / kernel.sum()), values.min(), values.max())
