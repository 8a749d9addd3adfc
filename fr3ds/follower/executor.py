"""A perfect chunking policy in closed loop with the follower.

The policy finds the arm's place on the demonstration (its phase, in fractional frames) and emits
the demonstration's next actions from there. Any time it loses is owed to the action convention.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from fr3ds.arrays import Array
from fr3ds.follower.filter import Kernel, Q, advance, at_rest

# An episode never finishes if the arm gains no frame in STALL_S, or it takes MAX_SLOWDOWN times as long.
STALL_S = 20.0
MAX_SLOWDOWN = 100
# Columns of a trace, which has a row per tick: wall-clock ticks when the action is sent, the phase
# of that action, and the arm's phase if the policy looked just before (else NaN).
TIME, PROGRESS, PHASE = range(3)


class Schedule(NamedTuple):
    """When the policy is asked and which of its actions are sent. Every executor is one of these."""

    horizon: int
    period: int  # ticks between requests
    lead: int  # ticks until a request is answered; the actions for those ticks are dropped
    hold_steps: int  # filter steps for which the arm waits at each request
    weights: Array  # (n,) of the latest n chunks, oldest first


@njit(cache=True, nogil=True, error_model="numpy")
def locate(path: Array, position: Array, low: float, high: float, tolerance: float) -> float:
    """The phase in [low, high] where the (T, J) path is nearest; in a pause, the latest such phase."""
    best, best_phase, best_segment = np.inf, low, int(low)
    for segment in range(int(low), min(int(np.ceil(high)), len(path) - 1)):
        along = length = distance = 0.0
        for joint in range(len(position)):
            step = path[segment + 1, joint] - path[segment, joint]
            along += (position[joint] - path[segment, joint]) * step
            length += step * step
        share = min(max(along / length if length > 0 else 1.0, low - segment, 0.0), high - segment, 1.0)
        for joint in range(len(position)):
            step = path[segment + 1, joint] - path[segment, joint]
            distance += (path[segment, joint] + share * step - position[joint]) ** 2
        if distance <= best:
            best, best_phase, best_segment = distance, segment + share, segment
    # Later frames at the same place, give or take the sensor's noise, are ties.
    share, after = best_phase - best_segment, min(best_segment + 1, len(path) - 1)
    for frame in range(min(int(high), len(path) - 1), best_segment, -1):
        distance = 0.0
        for joint in range(len(position)):
            place = path[best_segment, joint] + share * (path[after, joint] - path[best_segment, joint])
            distance += (path[frame, joint] - place) ** 2
        if distance <= tolerance**2:
            return float(frame)
    return best_phase


@njit(cache=True, nogil=True, error_model="numpy")
def run_policy(kernel: Kernel, path: Array, actions: Array, schedule: Schedule, tolerance: float) -> tuple[Array, bool]:
    """Run the (T, J) actions of a (T, J) path for as long as it holds whole chunks.

    Returns the (ticks, 3) trace, whose last row is the start of a chunk, and whether it got to the end.
    """
    horizon, period, lead, hold_steps, weights = schedule
    follower, command = at_rest(kernel, path[0]), np.empty(path.shape[1])
    trace = np.empty((2 * len(path), 3))
    patience = STALL_S / (kernel.steps_per_tick * kernel.dt) + horizon
    phase = sent = milestone = 0.0
    tick = milestone_tick = 0
    while True:
        if tick == len(trace):
            trace = np.concatenate((trace, trace))
        trace[tick, PHASE] = np.nan
        if tick % period == 0:
            phase = trace[tick, PHASE] = locate(path, follower.motion[Q], phase, max(phase, sent), tolerance)
            if phase >= milestone + 1:
                milestone, milestone_tick = phase, tick
            if tick and hold_steps:
                advance(kernel, follower, command, hold_steps)
        newest = max(tick - lead, 0) // period * period  # the latest request that has been answered
        chunks = min(len(weights), newest // period + 1)
        total = progress = 0.0
        for chunk in range(chunks):
            total += weights[chunk]
        command[:] = 0
        for chunk in range(chunks):
            asked = newest - (chunks - 1 - chunk) * period
            due, weight = trace[asked, PHASE] + (tick - asked), weights[chunk] / total
            before = min(int(due), len(actions) - 1)
            after = min(before + 1, len(actions) - 1)
            progress += weight * due
            for joint in range(len(command)):
                step = actions[after, joint] - actions[before, joint]
                command[joint] += weight * (actions[before, joint] + (due - before) * step)
        trace[tick, TIME], trace[tick, PROGRESS] = follower.clock[0] / kernel.steps_per_tick, progress
        if tick and tick == newest + lead:
            finished = trace[newest, PHASE] + horizon > len(path) - 1
            if finished or tick - milestone_tick > patience or tick > MAX_SLOWDOWN * len(path):
                return trace[: tick + 1], finished
        advance(kernel, follower, command, kernel.steps_per_tick)
        sent, tick = progress + 1, tick + 1
