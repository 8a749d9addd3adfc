"""Compare a replayed motion with the recording."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fr3ds.arrays import Array
from fr3ds.signals.lag import lag_between

MIN_FRAMES = 8
HIGH_FREQUENCY_HZ = 2.0
MAX_LAG_S = 2.0


@dataclass(frozen=True)
class Replay:
    """In the dataset's unit and seconds, over all joints and episodes."""

    motion: str
    rms_error: float  # against the recording
    median_error: float
    max_error: float
    lag_ticks: float  # behind the recording
    lag_behind_command_ticks: float | None
    peak_speed: float
    jerk_rms: float
    high_frequency_power: float | None  # of the velocity above 2 Hz, as a share of the recording's
    overshoot: float  # beyond the range that the recording covers in that episode


def measure_replay(
    name: str, motion: Sequence[Array], recorded: Sequence[Array], commands: Sequence[Array] | None, fps: float
) -> Replay:
    """Each sequence has a (T, J) array per episode."""
    pairs = list(zip(motion, recorded, strict=True))
    errors = np.abs(np.concatenate([ours - theirs for ours, theirs in pairs]))
    speeds, jerks = (np.concatenate([np.diff(m, n, axis=0) for m in motion]) * fps**n for n in (1, 3))
    most, reference = round(min(MAX_LAG_S * fps, 200)), _high_frequency_power(recorded, fps)
    return Replay(
        motion=name,
        rms_error=float(np.sqrt(np.square(errors).mean())),
        median_error=float(np.median(errors)),
        max_error=float(errors.max()),
        lag_ticks=lag_between(recorded, motion, most),
        lag_behind_command_ticks=lag_between(commands, motion, most) if commands else None,
        peak_speed=float(np.abs(speeds).max()),
        jerk_rms=float(np.sqrt(np.square(jerks).mean())),
        high_frequency_power=_high_frequency_power(motion, fps) / reference if reference else None,
        overshoot=max(float(np.abs(ours - ours.clip(theirs.min(0), theirs.max(0))).max()) for ours, theirs in pairs),
    )


def _high_frequency_power(episodes: Sequence[Array], fps: float) -> float:
    power = 0.0
    for episode in episodes:
        velocity = np.diff(episode, axis=0)
        size = 1 << (len(velocity) - 1).bit_length()  # a length with a large prime factor takes ten times as long
        spectrum = np.fft.rfft(velocity * np.hanning(len(velocity))[:, None], size, axis=0, norm="ortho")
        power += float(np.square(np.abs(spectrum[np.fft.rfftfreq(size, 1 / fps) > HIGH_FREQUENCY_HZ])).sum())
    return power
