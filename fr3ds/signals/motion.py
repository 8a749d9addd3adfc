"""The state, action and command of many episodes, end to end."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from fr3ds.episode import Array


@dataclass(frozen=True)
class Columns:
    values: Array  # (N, columns), in the dataset's units
    names: tuple[str, ...] | None = None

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


def next_state(state: Array) -> Array:
    """(T, ...) -> the achieved action: row t is state[t + 1], and the last row holds."""
    return np.concatenate([state[1:], state[-1:]])
