"""Run a trained FDN on a robot, one raw sample at a time. It needs the extra `onnx`, and no torch."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fr3ds.arrays import Array
from fr3ds.errors import DataError, UsageError, needing_extra, reading
from fr3ds.fdn.feed import arrange, channel_mask
from fr3ds.fdn.filters import CausalInputs
from fr3ds.fdn.run import ONNX, finished_run

MAX_EXCESS = 1e6  # of a sample, over the size of the training data


class Estimate(NamedTuple):
    """Each is (T, 6) in N and N m. Row i is the wrench i + 1 samples after the latest."""

    mean: Array
    std: Array


class Estimator:
    """Call `step` with every sample, at the rate `fps` that the model was trained at."""

    def __init__(self, run: str | Path, *, filtered: bool = False, threads: int = 1) -> None:
        """`filtered` says that the samples are low-passed already, as FDN's released arrays are."""
        with needing_extra("onnx"):
            from fr3ds.fdn.graph import open_session, with_variance_floor

        folder, record = finished_run(run)
        self.fps, self._config, self._scale, self._joints = record.fps, record.config, record.scale, record.joints
        self._cutoff = 0 if filtered else record.config.denoise_hz
        self._uses_actuation = "actuation" in record.config.inputs
        self._mask = channel_mask(record.config, record.joints, self._uses_actuation)
        self._limit = MAX_EXCESS * max(1.0, *np.abs(record.mean[:-6]), *record.std[:-6])
        with reading(str(folder / ONNX)):
            # Older runs were stored without the floor.
            self._session = open_session(with_variance_floor((folder / ONNX).read_bytes()), threads)
        self.reset()

    def reset(self) -> None:
        """Start a new episode: the next sample is its q0."""
        self._filters = CausalInputs(self.fps, self._cutoff, self._cutoff)
        self._window = np.zeros((1, self._config.steps(self.fps)[0], len(self._mask)), np.float32)
        self._missing = self._window.shape[1]

    def step(self, joints: ArrayLike, actuation: ArrayLike | None = None) -> Estimate | None:
        """Take one sample, without grippers. Returns None until there is a whole history, then only finite numbers."""
        sample = self._filters(
            self._row("joints", joints), self._row("actuation", actuation) if self._uses_actuation else None
        )
        self._window[0, :-1] = self._window[0, 1:]
        self._window[0, -1] = self._scale.inputs(arrange(sample, self._config), self._mask)
        self._missing = max(0, self._missing - 1)
        if self._missing:
            return None
        mean, std = self._session.run(None, {"inputs": self._window, "mask": self._mask[None]})
        estimate = Estimate(self._scale.wrench(mean[0]), std[0] * self._scale.std[-6:])
        if not (np.isfinite(estimate.mean).all() and np.isfinite(estimate.std).all()):
            raise DataError(
                "The estimate is not finite: the latest samples are far from the training data, or the run is "
                "damaged. Check the samples and their units, then call reset()."
            )
        return estimate

    def _row(self, name: str, values: ArrayLike | None) -> Array:
        """A bad sample is refused before it reaches the filters, which would never recover from a NaN."""
        row = np.asarray(values, np.float64).reshape(1, -1)
        if row.shape[1] != self._joints or not np.isfinite(row).all():
            raise UsageError(f"{name} must be {self._joints} finite numbers, not {values!r}.")
        if np.abs(row).max() > self._limit:
            raise UsageError(f"{name} cannot be {values!r}: that is over a million times the training data's size.")
        return row
