"""Estimate the command that made a follower move as it did.

Without its limits the filter is `A(z) state = B(z) command`, with a few taps in each. Write
`state = B w` and `command = A w`, and find the `w` that minimises

    |B w - recorded state|^2 + weight |second difference of A w|^2

which is one banded system, so the time is linear in the length.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy.linalg import solveh_banded

from fr3ds.arrays import Array
from fr3ds.follower.filter import respond
from fr3ds.follower.parameters import JointFilter
from fr3ds.signals.motion import next_state

SECOND_DIFFERENCE = np.array([1.0, -2.0, 1.0])
WEIGHTS = np.geomspace(1e-5, 1e3, 25)
SPECTRUM_FRAMES = 128


def recover_commands(filters: Sequence[JointFilter], state: Array, fps: float) -> Array:
    """(T, J) recorded states -> (T, J) commands."""
    return np.column_stack([_recover(f, joint, fps) + f.offset for f, joint in zip(filters, state.T, strict=True)])


def _recover(joint: JointFilter, state: Array, fps: float) -> Array:
    if len(state) < 4:
        return next_state(state)
    a, b, shift = _taps(replace(joint, offset=0, v_max=None, a_max=None, j_max=None), fps)
    roughness = np.convolve(a, SECOND_DIFFERENCE)
    centred = state - state[0]
    weight = _weight(centred, b, roughness)
    # w starts 2 ticks before the first command that the first state shows.
    size = len(state) + 2
    normal = _gram(b, size, len(roughness)) + weight * _gram(roughness, size, len(roughness))
    w = solveh_banded(normal, np.convolve(centred, b[::-1]), lower=True)
    commands = np.convolve(w, a, "valid")  # entry t acts on state[t] first, so it was sent at t - shift
    # The last commands never show in the state. The last one that does is held.
    return state[0] + commands[np.minimum(np.arange(len(state)) + shift, len(state) - 1)]


@lru_cache(maxsize=64)
def _taps(joint: JointFilter, fps: float) -> tuple[Array, Array, int]:
    """A and B, three taps each, and B's delay in ticks; read off the filter's response to one pulse."""
    shift = int(joint.delay_s * fps + 1e-9) + 1
    pulse = np.zeros((shift + 12, 1))
    pulse[0] = 1
    response = respond([joint], pulse, fps, start=np.zeros(1))[shift:, 0]
    free = response[1:]  # the pulse is over, and each value follows from the two before it
    a = np.concatenate([[1], -np.linalg.lstsq(np.column_stack([free[1:-1], free[:-2]]), free[2:])[0]])
    b = np.convolve(response, a)[:3]
    return a / a.sum(), b / b.sum(), shift


def _gram(taps: Array, size: int, bands: int) -> Array:
    """Lower bands of M^T M, for M the 'valid' convolution of `size` values with `taps`."""
    gram, rows, flipped = np.zeros((bands, size)), size - len(taps) + 1, taps[::-1]
    for first in range(len(taps)):
        for band in range(len(taps) - first):
            gram[band, first : first + rows] += flipped[first] * flipped[first + band]
    return gram


def _weight(state: Array, b: Array, roughness: Array) -> float:
    """The ratio of sensor noise to the command's roughness that best explains the state's spectrum."""
    rough = np.convolve(state, roughness, "valid")  # B (command's second difference) + roughness (noise)
    length = min(len(rough), SPECTRUM_FRAMES)
    if length < 8 or not rough.any():
        return float(np.median(WEIGHTS))
    pieces = rough[: len(rough) // length * length].reshape(-1, length) * np.hanning(length)
    power = np.square(np.abs(np.fft.rfft(pieces))).mean(axis=0)[1:]
    signal, noise = (np.square(np.abs(np.fft.rfft(taps, length)))[1:] for taps in (b, roughness))
    expected = signal + WEIGHTS[:, None] * noise
    whittle = np.log((power / expected).mean(axis=1) + 1e-300) + np.log(expected).mean(axis=1)
    return float(WEIGHTS[whittle.argmin()])
