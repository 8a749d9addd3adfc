"""A synthetic arm that grinds: a slow contact force, and a vibration whose amplitude follows the contact."""

import csv
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fr3ds import names
from fr3ds.arrays import Array

HOME = np.array([0.1, 0.6, -0.9, 0.2, 0.7, 0.0])  # rad
TREND = np.array([25.0, -12.0, 60.0, 2.0, 4.0, -1.0])  # N and N m at full contact
VIBRATION = np.array([14.0, 10.0, 18.0, 1.6, 2.0, 0.8])  # RMS at full contact
IDLE = 0.25  # of the vibration, from the tool spinning in the air
SENSOR_BIAS = np.array([3.0, -2.0, 9.0, 0.3, -0.2, 0.1])
FREE_S = (9.0, 21.0)  # no contact; the built-in rig tares here
_LEVERS = np.random.default_rng(0).normal(0, 1, (6, 6)) / TREND[:, None]  # from the wrench to the joints


class Grinding:
    """Each method takes (N,) times in seconds and gives (N, 6), so any clock can sample it."""

    def __init__(self, seed: int) -> None:
        random = np.random.default_rng(seed)

        def waves(low: float, high: float, count: int, channels: int = 6) -> Callable[[Array], Array]:
            """Sums of sines between two frequencies in Hz, of unit RMS."""
            speeds, phases = (
                2 * np.pi * random.uniform(low, high, (count, channels)),
                random.uniform(0, 7, (count, channels)),
            )
            return lambda t: (
                sum(np.sin(t[:, None] * w + p) for w, p in zip(speeds, phases, strict=True)) * np.sqrt(2 / count)
            )

        self._path, self._feed, self._shake = waves(0.02, 0.12, 3), waves(0.04, 0.25, 4, 1), waves(3, 12, 24)

    def contact(self, times: Array) -> Array:
        """(N, 1) from 0 to 1."""
        away = np.maximum(FREE_S[0] - times, times - FREE_S[1]).clip(0, 2)[:, None]
        return np.sin(away * np.pi / 4) ** 2 / (1 + np.exp(-2.5 * self._feed(times) - 0.5))

    def trend(self, times: Array) -> Array:
        return self.contact(times) * TREND

    def wrench(self, times: Array) -> Array:
        return self.trend(times) + (IDLE + (1 - IDLE) * self.contact(times)) * VIBRATION * self._shake(times)

    def joints(self, times: Array) -> Array:
        """The path, bent a little by the load."""
        return HOME + 0.2 * self._path(times) + 1e-3 * self.wrench(times) @ _LEVERS

    def actuation(self, times: Array) -> Array:
        """Gravity, the trend, and the third of the vibration that reaches the cylinders."""
        load = (2 * self.trend(times) + self.wrench(times)) / 3
        return 8 * np.cos(HOME + 0.2 * self._path(times)) + 10 * load @ _LEVERS


def episode_name(number: int) -> str:
    """Under the built-in rig, episodes 1 and 2 are for testing."""
    return f"Ground_1st_Test_{number + 1}_20260304"


def write_hydraulic_episode(folder: Path, seconds: float, seed: int, force_rate: float = 500) -> Path:
    """A MATLAB file per stream, each on its own uneven clock, with the wrench in the sensor's axes and biased."""
    from scipy.io import savemat

    truth, random = Grinding(seed), np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)

    def save(stream: str, rate: float, columns: Callable[[Array], list[Array]]) -> None:
        ticks = np.arange(round(seconds * rate))
        times = (ticks + random.uniform(-0.1, 0.1, len(ticks)) * (ticks > 0)) / rate
        savemat(folder / f"knr_uw3_{stream}.mat", {stream: np.column_stack([times + 5, *columns(times)])})

    def force(times: Array) -> list[Array]:
        sensed = truth.wrench(times)[:, [1, 0, 2, 4, 3, 5]] * [-1, 1, 1, -1, 1, 1] + SENSOR_BIAS
        return [times, sensed, 2 * sensed]

    save("state_jointpos", 100, lambda t: [truth.joints(t) + random.normal(0, 1e-5, (len(t), 6))])
    save("state_jointposFilt", 100, lambda t: [np.zeros((len(t), 6))])
    save("state_diffpressure", 100, lambda t: [truth.actuation(t) + random.normal(0, 0.1, (len(t), 6)), 0 * t])
    save("sensor_force", force_rate, force)
    save("sensor_imu", 100, lambda t: [1 + random.normal(0, 0.1, (len(t), 10))])
    save("hydraulics_pressure", 50, lambda t: [t, 100 + random.normal(0, 1, (len(t), 32))])
    return folder


def write_released_episode(root: Path, name: str, seconds: float, seed: int) -> Path:
    """FDN's released layout: 36 channels at 100 Hz."""
    truth, times = Grinding(seed), np.arange(round(seconds * 100)) / 100
    joints, wrench = truth.joints(times), truth.wrench(times)
    velocities = np.gradient(joints, times, axis=0)
    signals = {
        "jointpos6": joints - joints[0],
        "jointpos6_0": np.tile(joints[0], (len(times), 1)),
        "jointvel6": velocities,
        "jointacc6": np.gradient(velocities, times, axis=0),
        "jtorque6": truth.actuation(times),
        "ft": wrench,
        "ft_raw": wrench + SENSOR_BIAS,
    }
    for signal, values in signals.items():
        (root / f"npy_{signal}").mkdir(parents=True, exist_ok=True)
        np.save(root / f"npy_{signal}" / f"{name}.npy", values)
    return root


def write_table_episode(path: Path, seconds: float, seed: int, rate: float = 100) -> Path:
    """A CSV with the usual column names."""
    truth, times = Grinding(seed), np.arange(round(seconds * rate)) / rate
    noise = np.random.default_rng(seed).normal(0, 1, (3, len(times), 6)) * [[[1e-5]], [[0.1]], [[0.02]]]
    signals = np.array([truth.joints(times), truth.actuation(times), truth.wrench(times)]) + noise
    header = ["time [s]", *(f"{name}{n}" for name in ("q", "tau") for n in range(1, 7))]
    header += [f"{name} [{unit}]" for name, unit in zip(names.WRENCH_COLUMNS, names.WRENCH_UNITS, strict=True)]
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *np.column_stack([times, *signals]).round(6).tolist()])
    return path
