"""Give a log's features their groups. A dataset brings its own."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

from fr3ds.episode import Episode
from fr3ds.mapping.options import MappingOptions
from fr3ds.names import GRIPPER_COMMAND
from fr3ds.pipeline.plan import Plan, Step
from fr3ds.schema.groups import Group
from fr3ds.schema.guess import Described, guess_schema
from fr3ds.schema.stated import StatedGroup


@dataclass(frozen=True)
class Describe(Step):
    on_record = False
    stated: tuple[StatedGroup, ...]

    @classmethod
    def plan(cls, plan: Plan) -> Self:
        rig = plan.options[MappingOptions].chosen
        return cls(rig.groups if rig else ())

    def apply(self, episode: Episode) -> Iterable[Episode]:
        if episode.groups:
            return [episode]
        features = tuple(
            (key, Described(s.values.dtype.name, s.values.shape[1:], s.names, s.units, s.frame))
            for key, s in episode.signals.items()
            if key != GRIPPER_COMMAND and s.entry is None
        )
        return [replace(episode, groups=_groups(features, episode.robot, self.stated))]


@lru_cache(maxsize=4)
def _groups(
    features: tuple[tuple[str, Described], ...], robot: str | None, stated: tuple[StatedGroup, ...]
) -> tuple[Group, ...]:
    """What is stated of features that later steps make is laid over the finished schema."""
    described = dict(features)
    return guess_schema(described, robot, stated=[entry for entry in stated if entry.feature in described]).groups
