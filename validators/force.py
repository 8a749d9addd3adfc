"""Does the force/torque sensor measure?"""

import numpy as np

from fr3ds.dataset.motion import wrench_key
from fr3ds.episode import Array
from fr3ds.validators.findings import Check
from fr3ds.validators.scan import Scan

CLIPPING = Check(
    "wrench-clipping",
    "warning",
    "A wrench channel sits at its largest or smallest value: the sensor saturates.",
    "Use a sensor or a calibration with a wider range, or drop these episodes.",
)
DEAD = Check(
    "wrench-dead",
    "warning",
    "A wrench channel holds one value for a whole episode.",
    "Check the sensor's cable and driver; `fr3ds convert DATASET -o FIXED --drop-episodes ...` removes the episodes.",
)
BIAS = Check(
    "wrench-bias",
    "warning",
    "A wrench channel starts episodes on a steady offset of over a fifth of its range.",
    "Tare the sensor before each episode, or give the rig file a tare window. Ignore this if episodes start in contact.",
)
CHECKS = (CLIPPING, DEAD, BIAS)

MIN_CLIPPED_SHARE, MIN_CLIPPED_FRAMES = 0.002, 8
START_S = 0.5


def run(scan: Scan) -> None:
    key = wrench_key(scan.dataset)
    if key is None or scan.moments(key) is None:
        scan.findings.skip("there is no readable wrench", *CHECKS)
        return
    starts, lengths = scan.bounds[:-1], np.diff(scan.bounds)
    for column, values in enumerate(scan.column(key).T):
        name = f"{key} {scan.info.features[key].column_name(column)}"
        lows, highs = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
        alive = lows < highs
        if dead := scan.episodes[~alive & (lengths > 1)].tolist():
            scan.findings.add(DEAD, f"{name} never changes in episode {dead[0]}", episodes=dead)
        if alive.any():
            _check_clipping(scan, name, values, np.repeat(alive, lengths), (lows[alive].min(), highs[alive].max()))
            _check_bias(scan, name, values, alive, highs - lows)


def _check_clipping(scan: Scan, name: str, values: Array, alive: Array, extremes: tuple[float, float]) -> None:
    """A coarse sensor repeats its extreme too, but less often than the levels next to it."""
    band = 0.02 * (extremes[1] - extremes[0])
    for extreme in extremes:
        at = (values == extreme) & alive
        count = np.count_nonzero(at)
        if extreme and count >= max(MIN_CLIPPED_FRAMES, MIN_CLIPPED_SHARE * len(values)):
            distances = np.abs(values[alive & ~at] - extreme)
            if count > np.count_nonzero(distances <= max(band, distances.min())):
                message = f"{name} sits at {extreme:.4g} in {count:,} frames"
                scan.findings.add(CLIPPING, message, frames=scan.frames(at), value=extreme)


def _check_bias(scan: Scan, name: str, values: Array, alive: Array, spans: Array) -> None:
    ticks = np.arange(max(2, round(START_S * scan.info.fps)))
    openings = values[np.minimum(scan.bounds[:-1, None] + ticks, scan.bounds[1:, None] - 1)]
    offsets = openings.mean(axis=1)
    biased = alive & (np.abs(offsets) > np.maximum(5 * openings.std(axis=1), 0.2 * spans[alive].max()))
    if biased.any():
        worst = offsets[biased][np.abs(offsets[biased]).argmax()]
        scan.findings.add(BIAS, f"{name} starts at {worst:.3g}", episodes=scan.episodes[biased].tolist(), value=worst)
