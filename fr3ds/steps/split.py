"""Cut an episode that is too long for lerobot to place its video frames."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

from fr3ds.dataset.identity import piece_fingerprint
from fr3ds.dataset.layout import MAX_VIDEO_S
from fr3ds.episode import Episode
from fr3ds.pipeline.plan import Plan, Step


@dataclass(frozen=True)
class SplitLong(Step):
    most_frames: int

    @classmethod
    def plan(cls, plan: Plan) -> Self | None:
        return cls(math.floor(MAX_VIDEO_S * plan.fps)) if plan.videos else None

    def apply(self, episode: Episode) -> Iterable[Episode]:
        pieces = math.ceil(len(episode) / self.most_frames)
        if pieces == 1:
            return [episode]
        episode = episode.noting(f"split, since lerobot cannot place video frames in an episode over {MAX_VIDEO_S} s")
        whole, edges = episode.provenance["fingerprint"], [len(episode) * n // pieces for n in range(pieces + 1)]
        return [
            replace(episode[start:stop], number=None).recording(fingerprint=piece_fingerprint(whole, number, pieces))
            for number, (start, stop) in enumerate(pairwise(edges))
        ]
