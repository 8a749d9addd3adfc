"""The joints, actuation and wrench of any LeRobot dataset, an episode at a time."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fr3ds import names
from fr3ds.dataset.identity import declared_origins, fingerprint
from fr3ds.dataset.motion import motion_keys, wrench_key
from fr3ds.dataset.read import Dataset
from fr3ds.episode import Array, require_finite
from fr3ds.errors import DataError
from fr3ds.fdn.filters import CausalInputs, band_filter
from fr3ds.hub.fetch import open_dataset
from fr3ds.wording import some

Place = tuple[str, list[int]]  # a feature and its columns
_WRENCH_COLUMN = r"(^|[._ ])({})[._ ]?{}$"
_NOT_A_JOINT = re.compile(r"vel|effort|torque|current|(^|[._])(ee|tcp)[._]")


@dataclass(frozen=True)
class Recording:
    episode: int
    fps: float
    joints: Array  # (T, n), without grippers; n is 0 if there is no state
    actuation: Array | None  # (T, n)
    wrench: Array  # (T, 6) N and N m
    origin: Mapping[str, Any]  # its entry in meta/fr3ds.json

    @property
    def fingerprint(self) -> str:
        return fingerprint({"joints": self.joints, "wrench": self.wrench}, ("joints", "wrench"))

    def inputs(self, denoise_hz: float) -> Array:
        """(T, 5, n), as `CausalInputs` gives them."""
        cutoffs = (self._cutoff(key, denoise_hz) for key in (names.STATE, names.EFFORT))
        return CausalInputs(self.fps, *cutoffs)(self.joints, self.actuation)

    def labels(self, denoise_hz: float) -> Array:
        """(T, 6) the denoised wrench."""
        cutoff, wrench = self._cutoff(names.WRENCH, denoise_hz), self.wrench.astype(np.float64)
        return band_filter(wrench, self.fps, cutoff) if cutoff else wrench

    def _cutoff(self, key: str, wanted: float) -> float:
        """0 if the source or the conversion has filtered the feature at least this much."""
        done = (f["cutoff_hz"] for f in self.origin.get("filters", ()) if key in f.get("features", ()))
        return 0 if any(cutoff <= wanted for cutoff in done) else wanted


class Recordings:
    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self.name, self.fps = dataset, dataset.name, dataset.info.fps
        self._wrench = _find_wrench(dataset)
        self._joints: Place | None = None
        if state := motion_keys(dataset).get(names.STATE):
            feature, forces = dataset.info.features[state], [c for key, cs in self._wrench if key == state for c in cs]
            labels = [feature.column_name(column).lower() for column in range(feature.shape[0])]
            others = {n for n, label in enumerate(labels) if names.is_gripper(label) or _NOT_A_JOINT.search(label)}
            self._joints = (state, [n for n in range(len(labels)) if n not in others and n not in forces])
        self.joint_count = len(self._joints[1]) if self._joints else 0
        effort = dataset.first_key(names.EFFORT, "observation.joint_torque", "observation.current")
        fits = effort and dataset.info.features[effort].shape[0] - self.joint_count in (0, 1)  # and perhaps a gripper's
        self._actuation = (effort, list(range(self.joint_count))) if effort and fits else None
        self.has_actuation = self._actuation is not None

    def require_joints(self) -> None:
        if not self.joint_count:
            raise DataError(f"{self.name} has no joints in observation.state, and FDN estimates the wrench from them.")

    def __iter__(self) -> Iterator[Recording]:
        entries = self.dataset.entries
        origins = declared_origins(self.dataset.declaration, [entry.length for entry in entries])
        keys = list({place[0]: None for place in (*self._wrench, self._joints, self._actuation) if place})
        for entry, origin in zip(entries, origins, strict=True):
            arrays = self.dataset.arrays(entry, keys)
            for key in keys:
                require_finite(f"{key} in episode {entry.index} of {self.name}", arrays[key])
            joints, actuation = (arrays[p[0]][:, p[1]] if p else None for p in (self._joints, self._actuation))
            wrench = np.hstack([arrays[key][:, columns] for key, columns in self._wrench])
            yield Recording(
                entry.index, self.fps, wrench[:, :0] if joints is None else joints, actuation, wrench, origin
            )


def load_recordings(dataset: str | Path) -> Recordings:
    """Iterate over the result for each episode's `Recording`."""
    return Recordings(open_dataset(dataset, video=False))


def _find_wrench(dataset: Dataset) -> list[Place]:
    """A feature of its own, a force beside a torque, or six named columns of the state."""
    if key := wrench_key(dataset):
        return [(key, list(range(6)))]
    features = {key: f for key, f in dataset.info.features.items() if f.numeric and key.startswith(("obs", "state"))}
    halves = [
        [k for k, f in features.items() if f.shape == (3,) and re.search(p, k)] for p in ("force", "torque|moment")
    ]
    if all(halves):
        return [(keys[0], [0, 1, 2]) for keys in halves]
    patterns = [_WRENCH_COLUMN.format(kind, axis) for kind in ("f|force", "m|t|torque|moment") for axis in "xyz"]
    for key, feature in features.items():
        found = [[n for n, name in enumerate(feature.names or ()) if re.search(p, name.lower())] for p in patterns]
        if all(found):
            return [(key, [columns[0] for columns in found])]
    raise DataError(
        f"{dataset.name} has no wrench of three forces and three torques among {some(features, 8) or 'its features'}. "
        "Convert the logs again with --map wrench=COLUMNS."
    )
