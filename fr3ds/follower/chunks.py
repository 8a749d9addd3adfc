"""What chunked execution costs: set up each executor, run the episodes, and measure the traces."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fr3ds.arrays import Array
from fr3ds.errors import UsageError
from fr3ds.follower.executor import PHASE, PROGRESS, TIME, Schedule, run_policy
from fr3ds.follower.filter import Kernel

EXECUTORS = ("sync", "ensemble", "overlap")
ACT_DECAY = 0.01
OVERLAP_LEAD = 2  # ticks, where no gap is given
MOVING = 0.05  # of the brisk step; slower than this is a pause
PAUSE = 0.002  # of the brisk step; places nearer than this are the same


@dataclass(frozen=True)
class Figures:
    """Lag and regression are means over the moments when the demonstration moves."""

    efficiency: float  # demonstration time covered per unit of wall-clock time
    slowdown: float  # its inverse
    lag_steps: float  # how far the arm is behind the actions sent, when the policy looks
    regression_steps: float  # how far a new chunk's first action lies behind the last one sent
    backward_fraction: float  # the share of chunk boundaries where it does


@dataclass(frozen=True)
class EpisodeRun(Figures):
    episode: int
    finished: bool


@dataclass(frozen=True)
class Run(Figures):
    action: str  # achieved, command or recovered
    horizon: int
    executor: str
    gap_ms: float
    unfinished: list[int]  # episodes in which the arm stalls
    episodes: list[EpisodeRun]


@dataclass(frozen=True)
class Course:
    """Demonstrated paths, each (T, J), with what tells a pause from motion on them."""

    episodes: list[int]
    paths: list[Array]
    moving: list[Array]  # (T - 1,) bool, by step
    tolerance: float


def course_of(episodes: Sequence[int], paths: list[Array], noisy: bool) -> Course:
    steps = [np.linalg.norm(np.diff(path, axis=0), axis=1) for path in paths]
    lengths = np.sort(np.concatenate(steps))
    travelled = np.cumsum(lengths)
    brisk = float(lengths[np.searchsorted(travelled, travelled[-1] / 2)])  # half the way is covered faster
    tolerance = PAUSE * brisk
    if noisy:  # a third difference of white noise is sqrt(20) times as large, and holds little motion
        rough = np.concatenate([np.linalg.norm(np.diff(path, 3, axis=0), axis=1) for path in paths])
        noise = float(np.quantile(rough, 0.25)) / math.sqrt(20) if len(rough) else 0.0
        tolerance = max(tolerance, min(3 * noise, 0.25 * brisk))
    return Course(list(episodes), paths, [step > max(MOVING * brisk, tolerance) for step in steps], tolerance)


def schedule_of(executor: str, horizon: int, gap_ms: float, decay: float, kernel: Kernel) -> Schedule:
    gap_steps = round(gap_ms / 1000 / kernel.dt)
    if executor == "sync":
        return Schedule(horizon, horizon, 0, gap_steps, np.ones(1))
    lead = math.ceil(gap_steps / kernel.steps_per_tick)
    if executor == "overlap" and not lead:
        lead = max(1, min(OVERLAP_LEAD, horizon // 2))
    if horizon < (least := 2 * lead if executor == "overlap" else lead + 1):
        raise UsageError(
            f"The {executor} executor would run out of actions while it waits {lead} ticks for the next chunk. "
            f"Give a --horizon of at least {least}."
        )
    if executor == "overlap":
        return Schedule(horizon, horizon - lead, lead, 0, np.ones(1))
    return Schedule(horizon, 1, lead, 0, np.exp(-decay * np.arange(horizon - lead)))


def run_course(
    kernel: Kernel, course: Course, actions: Sequence[Array], schedule: Schedule
) -> tuple[Figures, list[EpisodeRun]]:
    """Overall and per episode. Episodes that do not hold a whole chunk are passed over."""
    episodes, totals = [], np.zeros(7)
    for number, path, moving, targets in zip(course.episodes, course.paths, course.moving, actions, strict=True):
        if len(path) > schedule.horizon:
            trace, finished = run_policy(kernel, path, targets, schedule, course.tolerance)
            sums = _sums(trace, moving, schedule)
            episodes.append(EpisodeRun(**vars(_figures(sums)), episode=number, finished=finished))
            totals += sums
    return _figures(totals), episodes


def _sums(trace: Array, moving: Array, schedule: Schedule) -> Array:
    progress = trace[:, PROGRESS]
    in_motion = moving[np.minimum(progress.astype(int), len(moving) - 1)]
    looks = np.arange(schedule.period, len(trace), schedule.period)
    switches = np.arange(schedule.period + schedule.lead, len(trace), schedule.period)
    looks, switches = looks[in_motion[looks - 1]], switches[in_motion[switches - 1]]
    lags = progress[looks - 1] + 1 - trace[looks, PHASE]
    regressions = progress[switches - 1] - progress[switches]
    backward = (regressions > 1e-6).sum()
    return np.array([progress[-1], trace[-1, TIME], lags.sum(), len(lags), regressions.sum(), backward, len(switches)])


def _figures(sums: Array) -> Figures:
    covered, ticks, lag, looks, regression, backward, switches = sums.tolist()
    looks, switches = max(looks, 1), max(switches, 1)
    slowdown = ticks / covered if covered else math.inf
    return Figures(covered / ticks, slowdown, max(lag / looks, 0), max(regression / switches, 0), backward / switches)
