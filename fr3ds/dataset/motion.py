"""Load a dataset's state, action and command for analysis."""

from collections.abc import Mapping

import numpy as np

from fr3ds.arrays import Array
from fr3ds.dataset.read import Dataset
from fr3ds.dataset.schema import robot_of, schema_of
from fr3ds.episode import require_finite
from fr3ds.errors import DataError
from fr3ds.schema.groups import Role, Schema
from fr3ds.schema.queries import motion_keys_by_role
from fr3ds.signals.motion import Motion, join_columns


def motion_features(dataset: Dataset, schema: Schema | None = None) -> list[str]:
    """Every feature that goes into `Motion`, also where the dataset has a key per quantity."""
    by_role = motion_keys_by_role(schema or schema_of(dataset))
    return list(dict.fromkeys(key for keys in by_role.values() for key in keys))


def load_motion(dataset: Dataset, schema: Schema | None = None) -> tuple[Motion | None, dict[int, str]]:
    """The motion of the sound episodes, if there is any, and what is wrong with each other episode."""
    keys = motion_features(dataset, schema)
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
    return motion_of(dataset, columns, [index for index, _ in episodes], lengths, schema), problems


def motion_of(
    dataset: Dataset,
    columns: Mapping[str, Array],
    episodes: list[int],
    lengths: list[int],
    schema: Schema | None = None,
) -> Motion | None:
    """`columns` has the (N, width) values of `motion_features`, for episodes of these lengths.

    A feature that is missing from `columns` is left out. Without a state or an episode the result is None.
    """
    schema = schema or schema_of(dataset)
    keys = {role: [key for key in keys if key in columns] for role, keys in motion_keys_by_role(schema).items()}
    if not keys[Role.STATE] or not episodes:
        return None
    state = join_columns(schema, columns, keys[Role.STATE], None)
    action, command = (
        join_columns(schema, columns, keys[role], state) if keys[role] else None for role in (Role.ACTION, Role.COMMAND)
    )
    return Motion(dataset.info.fps, episodes, np.cumsum([0, *lengths]), state, action, command, robot_of(dataset))
