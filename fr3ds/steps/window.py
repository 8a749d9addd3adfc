"""Keep a fast wrench whole, as a window of samples in each frame."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fr3ds import names
from fr3ds.dataset.read import Dataset
from fr3ds.episode import Episode, Signal
from fr3ds.errors import UsageError
from fr3ds.options import OptionGroup, option
from fr3ds.pipeline.plan import Plan, Step

KEY, RATE = "observation.wrench_window", 100  # Hz


@dataclass(frozen=True)
class WindowOptions(OptionGroup):
    wrench_window: bool = option(False, "Keep the wrench at 100 Hz too, as a window in each frame.")

    def for_append(self, dataset: Dataset) -> Self:
        return replace(self, wrench_window=self.wrench_window or KEY in dataset.info.features)


@dataclass(frozen=True)
class WrenchWindow(Step):
    """Each frame gets the wrench since the frame before, oldest first and ending at its own time."""

    options = WindowOptions

    @classmethod
    def plan(cls, plan: Plan) -> Self | None:
        return cls() if plan.options[WindowOptions].wrench_window else None

    def apply(self, episode: Episode) -> Iterable[Episode]:
        if KEY in episode.signals:
            return [episode]
        track = next((track for track in episode.tracks if names.WRENCH in track.signals), None)
        if track is None or "filters" not in episode.provenance:
            raise UsageError("--wrench-window needs raw logs with a wrench on its own clock. Leave it out.")
        episode, wrench = episode[1:], track.signals[names.WRENCH]  # the first frame has no past
        times = episode.signals[names.SOURCE_TIME].values - np.arange(max(1, int(RATE / episode.fps)))[::-1] / RATE
        window: Any = np.stack([np.interp(times, track.times, axis) for axis in wrench.values.T], axis=-1)
        return [
            episode.with_feature(KEY, Signal(window.astype(np.float32), None, wrench.units, frame=wrench.frame), ())
        ]
