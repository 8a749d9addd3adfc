"""A perfect chunking policy in closed loop with the follower.

The policy finds the arm's place on the demonstration (its phase, in fractional frames) and emits
the demonstration's next actions from there. Any time it loses is owed to the action convention.
"""

import numpy as np
from numba import njit

from fr3ds.episode import Array
from fr3ds.follower.filter import Kernel, Q, advance, at_rest

MAX_SLOWDOWN = 30  # an episode that takes longer than this never finishes
TIME, PHASE, SENT = range(3)  # columns of a trace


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


@njit(cache=True, nogil=True)
def _action_at(actions: Array, phase: float, out: Array) -> None:
    before = min(int(phase), len(actions) - 1)
    after = min(before + 1, len(actions) - 1)
    for joint in range(len(out)):
        out[joint] = actions[before, joint] + (phase - before) * (actions[after, joint] - actions[before, joint])


@njit(cache=True, nogil=True)
def run_sync(kernel: Kernel, path: Array, actions: Array, horizon: int, tolerance: float) -> Array:
    """Run whole chunks while the demonstration has them.

    Returns a (boundaries, 3) trace: ticks of wall-clock time, the arm's phase, and the phase just
    past the last action sent.
    """
    follower = at_rest(kernel, path[0])
    trace = np.zeros((MAX_SLOWDOWN * len(path) // horizon + 2, 3))
    command = np.empty(path.shape[1])
    phase, row = 0.0, 1
    while phase + horizon <= len(path) - 1 and row < len(trace):
        for step in range(horizon):
            _action_at(actions, phase + step, command)
            advance(kernel, follower, command, kernel.steps_per_tick)
        sent = phase + horizon
        phase = locate(path, follower.motion[Q], phase, sent, tolerance)
        trace[row, TIME], trace[row, PHASE], trace[row, SENT] = row * horizon, phase, sent
        row += 1
    return trace[:row]
