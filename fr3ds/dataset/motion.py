"""Load a dataset's state, action and command for analysis."""

import re

import numpy as np

from fr3ds.dataset.read import Dataset
from fr3ds.episode import Array, require_finite
from fr3ds.errors import DataError
from fr3ds.names import ACTION, COMMAND, STATE, WRENCH
from fr3ds.signals.motion import Columns, Motion


def motion_keys(dataset: Dataset) -> dict[str, str]:
    """The dataset's own key for each of state, action and command that it has."""
    found = {
        STATE: dataset.first_key(STATE, "state", "observation.joint_position", "observation.qpos"),
        ACTION: dataset.first_key(ACTION, "actions"),
        COMMAND: dataset.first_key(COMMAND),
    }
    return {role: key for role, key in found.items() if key}


def wrench_key(dataset: Dataset) -> str | None:
    """The feature that holds three forces and three torques."""
    named = [key for key in dataset.info.features if re.search(r"wrench|force|(^|[._])ft($|[._])", key.lower())]
    return dataset.first_key(
        *(key for key in sorted(named, key=WRENCH.__ne__) if dataset.info.features[key].shape == (6,))
    )


def load_motion(dataset: Dataset) -> tuple[Motion | None, dict[int, str]]:
    """The motion of the sound episodes, if there is any, and what is wrong with each other episode."""
    keys = list(motion_keys(dataset).values())
    episodes, problems = [], {}
    for entry in dataset.entries:
        try:
            arrays = dataset.arrays(entry, keys)
            for key in keys:
                require_finite(key, arrays[key])
            episodes.append((entry.index, arrays))
        except DataError as error:
            problems[entry.index] = str(error)
    columns = {key: np.concatenate([arrays[key] for _, arrays in episodes]) for key in keys if episodes}
    lengths = [len(arrays[keys[0]]) for _, arrays in episodes if keys]
    return motion_of(dataset, columns, [index for index, _ in episodes], lengths), problems


def motion_of(dataset: Dataset, columns: dict[str, Array], episodes: list[int], lengths: list[int]) -> Motion | None:
    """`columns` has the (N, width) values of `motion_keys`, for episodes of these lengths."""
    keys = motion_keys(dataset)
    if STATE not in keys or not episodes:
        return None
    by_role = {
        role: Columns(columns[key].astype(np.float32, copy=False), dataset.info.features[key].names)
        for role, key in keys.items()
    }
    return Motion(
        fps=dataset.info.fps,
        episodes=episodes,
        bounds=np.cumsum([0, *lengths]),
        state=by_role[STATE],
        action=by_role.get(ACTION),
        command=by_role.get(COMMAND),
        robot=str(dataset.info.raw.get("robot_type") or "") or None,
    )
