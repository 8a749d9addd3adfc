"""The state, action and command of many episodes, end to end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import msgspec
import numpy as np

from fr3ds.arrays import Array
from fr3ds.schema.groups import Follower, Group, Schema


@dataclass(frozen=True)
class Columns:
    """One feature, or several side by side where a dataset has a key per quantity.

    A group's `columns` index `values` here, and its follower's index `Motion.state.values`.
    `places` gives each column's feature and its number there.
    """

    values: Array  # (N, columns), in the dataset's units
    names: tuple[str, ...] | None = None
    groups: tuple[Group, ...] = ()  # their names are unique
    places: tuple[tuple[str, int], ...] = ()

    def name(self, column: int) -> str:
        return self.names[column] if self.names else f"column {column}"


@dataclass(frozen=True)
class Motion:
    fps: float
    episodes: list[int]  # (E,) their numbers in the dataset
    bounds: Array  # (E + 1,) first row of each, then N
    state: Columns
    action: Columns | None = None
    command: Columns | None = None
    robot: str | None = None

    @property
    def spans(self) -> list[slice]:
        return [slice(start, stop) for start, stop in pairwise(self.bounds.tolist())]

    def sample(self, most: int) -> "Motion":
        """At most so many episodes, evenly spread."""
        if len(self.episodes) <= most:
            return self
        chosen = np.linspace(0, len(self.episodes) - 1, most).round().astype(int)
        rows = np.concatenate([np.arange(*self.bounds[n : n + 2]) for n in chosen])
        state, action, command = (
            c and replace(c, values=c.values[rows]) for c in (self.state, self.action, self.command)
        )
        assert state is not None
        bounds = np.cumsum([0, *np.diff(self.bounds)[chosen]])
        return Motion(self.fps, [self.episodes[n] for n in chosen], bounds, state, action, command, self.robot)

    def rows_with_future(self, ticks: int) -> Array:
        """(N,) bool: the rows whose episode goes on for `ticks` more."""
        ends = np.repeat(self.bounds[1:], np.diff(self.bounds))
        return np.arange(self.bounds[-1]) + ticks < ends

    def peak_by_episode(self, values: Array) -> Array:
        """(N, ...) -> (E, ...) maxima."""
        return np.maximum.reduceat(values, self.bounds[:-1], axis=0)


def join_columns(schema: Schema, values: Mapping[str, Array], keys: Sequence[str], state: Columns | None) -> Columns:
    """The (N, width) `values` of these features as one. A follower that is not in `state` is dropped."""
    places = tuple((key, column) for key in keys for column in range(values[key].shape[1]))
    own = {place: column for column, place in enumerate(places)}
    measured = {place: column for column, place in enumerate(state.places if state else ())}
    found = [group for key in keys for group in schema.in_feature(key)]
    groups = []
    for group in found:
        follower = group.follower
        if follower and (follower.feature, 0) in measured:
            follower = Follower(follower.feature, tuple(measured[follower.feature, c] for c in follower.columns))
        else:
            follower = None
        namesakes = [other for other in found if other.name == group.name]
        keeps_name = group is max(namesakes, key=lambda other: other.follower is not None)
        name = group.name if keeps_name else f"{group.name} in {group.feature}"
        columns = tuple(own[group.feature, column] for column in group.columns)
        groups.append(msgspec.structs.replace(group, name=name, columns=columns, follower=follower))
    arrays = [values[key].astype(np.float32, copy=False) for key in keys]
    if len(keys) == 1:
        return Columns(arrays[0], schema.names.get(keys[0]) or None, tuple(groups), places)
    return Columns(np.hstack(arrays), _joined_names(schema, places), tuple(groups), places)


def _joined_names(schema: Schema, places: Sequence[tuple[str, int]]) -> tuple[str, ...]:
    """A column keeps its own name unless it has none, or an earlier column has the same."""
    names: list[str] = []
    for key, column in places:
        own = schema.names[key][column] if schema.names.get(key) else None
        names.append(own if own and own not in names else f"{key}[{own or column}]")
    return tuple(names)


def next_state(state: Array) -> Array:
    """(T, ...) -> the achieved action: row t is state[t + 1], and the last row holds."""
    return np.concatenate([state[1:], state[-1:]])
