"""Pick the follower that a simulation runs."""

from dataclasses import replace

import numpy as np

from fr3ds.follower.demonstrations import Demonstrations
from fr3ds.follower.filter import respond
from fr3ds.follower.parameters import Follower, FollowerChoice, assume_case_study
from fr3ds.follower.saved import follower_from

OFFSET_EPISODES, OFFSET_FRAMES = 10, 2000


def follower_for(shown: Demonstrations, choice: FollowerChoice) -> Follower:
    """What the user chose; else the fit; else what a recovered action was made with; else, for an FR3, the case study's."""

    def default() -> Follower:
        if shown.commands == "command":
            from fr3ds.follower.identify import fit_follower  # SciPy is slow to import

            return follower_from({"joints": [vars(fit) for fit in fit_follower(shown)]}, "a fit to this data")
        if "follower" in shown.declared:
            return follower_from(shown.declared["follower"], "the filter that the action was recovered with")
        return assume_case_study(shown.robot, shown.episodes[0].state)

    follower = choice.resolve(shown.joints, default)
    if choice.wn is None or choice.saved or not shown.commands:
        return follower
    # Parameters typed on the command line have no offsets, so measure them.
    drifts = [
        respond(follower.joints, e.command[:OFFSET_FRAMES], shown.fps, e.state[0]) - e.state[:OFFSET_FRAMES]
        for e in shown.episodes[:OFFSET_EPISODES]
        if e.command is not None
    ]
    offsets = np.median(np.concatenate(drifts), axis=0).tolist()
    return replace(follower, joints=[replace(j, offset=o) for j, o in zip(follower.joints, offsets, strict=True)])
