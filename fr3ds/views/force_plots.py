"""FDN's plots."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fr3ds.arrays import Array
from fr3ds.fdn.config import Config
from fr3ds.fdn.filters import band_filter
from fr3ds.fdn.recordings import Recording
from fr3ds.names import WRENCH_COLUMNS, WRENCH_UNITS
from fr3ds.views.figure import BLACK, BLUE, GREEN, GREY, ORANGE, busiest, panels

SHOWN_S = 10.0
MODEL_COLOURS = {"fdn": BLUE, "gaussian": GREEN, "linear": ORANGE, "mean": GREY}


def _liveliest(wrench: Array, first: int, fps: float) -> tuple[int, Array]:
    """Of three channels from `first`, the one that varies most, and the ticks where its trend changes most."""
    column = first + int(wrench[:, first : first + 3].std(axis=0).argmax())
    return column, busiest(np.abs(np.diff(band_filter(wrench[:, column], fps, 0.3))), round(SHOWN_S * fps))


def plot_spectrum(path: Path, frequencies: Array, density: Array, recording: Recording, config: Config) -> None:
    """`density` is (2, frequencies): force and torque."""
    fps, wrench = recording.fps, recording.wrench
    column, ticks = _liveliest(wrench, 0, fps)
    trend = band_filter(wrench[:, column], fps, config.trend_hz)
    residual = band_filter(wrench[:, column], fps, config.denoise_hz, config.trend_hz)
    with panels(path, 3, 1, (8, 2.2)) as (power, slow, fast):
        for values, label, colour in zip(density, ("force (N²/Hz)", "torque (N²m²/Hz)"), (BLUE, ORANGE), strict=True):
            power.loglog(frequencies[1:], values[1:] + 1e-20, color=colour, label=label)
        for cutoff in (cutoff for cutoff in (config.trend_hz, config.denoise_hz) if 0 < cutoff < fps / 2):
            power.axvline(cutoff, color=GREY, linestyle=":")
        power.set(title="Power spectrum, with the cutoffs", xlabel="frequency (Hz)")
        power.legend()
        slow.plot(ticks / fps, wrench[ticks, column], color=GREY, linewidth=0.7, label="measured")
        slow.plot(ticks / fps, trend[ticks], color=BLACK, label="trend")
        slow.set(title=f"Trend in episode {recording.episode}", ylabel=f"{WRENCH_COLUMNS[column]} (N)")
        slow.legend()
        fast.plot(ticks / fps, residual[ticks], color=BLUE, linewidth=0.7)
        fast.set(title="Residual", xlabel="time (s)", ylabel=f"{WRENCH_COLUMNS[column]} (N)")


def plot_evaluation(path: Path, episode: int, rebuilt: Array, fps: float, scores: Sequence[Mapping[str, Any]]) -> None:
    """`rebuilt` is (3, T, 6): truth, mean and deviation at the shortest delay. Then each model's errors by delay."""
    truth, mean, std = rebuilt
    with panels(path, 5, 2, (5.2, 2.5)) as axes:
        for ax, first in zip(axes, (0, 3), strict=False):
            column, ticks = _liveliest(truth, first, fps)
            centre, reach = mean[ticks, column], 3 * std[ticks, column]
            ax.fill_between(
                ticks / fps, centre - reach, centre + reach, color=BLUE, alpha=0.2, linewidth=0, label="3 sigma"
            )
            ax.plot(ticks / fps, truth[ticks, column], color=BLACK, linewidth=0.6, label="measured")
            ax.plot(ticks / fps, centre, color=BLUE, linewidth=1, label="FDN")
            ax.set(title=f"Episode {episode}, {scores[0]['delay_ms']:g} ms ahead", xlabel="time (s)")
            ax.set_ylabel(f"{WRENCH_COLUMNS[column]} ({WRENCH_UNITS[column]})")
        for ax, metric in zip(axes[2:], ("wRMSE", "pRMSE", "CRPS"), strict=True):
            for model in dict.fromkeys(score["model"] for score in scores):
                rows = [s for s in scores if (s["model"], s["channels"]) == (model, "force") and s["delay_ms"]]
                ax.plot(
                    [s["delay_ms"] for s in rows],
                    [s[metric.lower()] for s in rows],
                    color=MODEL_COLOURS[model],
                    label=model,
                )
            ax.set(title=f"{metric} of the force", xlabel="delay (ms)", ylabel="N", ylim=(0, None))
        axes[0].legend(ncols=3)
        axes[2].legend(ncols=4)
