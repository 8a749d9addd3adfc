"""The arm's joints in each episode, with the leader's commands where they were recorded."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fr3ds.dataset.motion import load_motion
from fr3ds.episode import Array, LeftOut
from fr3ds.errors import DataError
from fr3ds.hub.fetch import open_dataset
from fr3ds.names import ACTION, GRIPPER, STATE, joint_names
from fr3ds.samples.teleop import teleoperate
from fr3ds.schema.guess import Described, guess_schema
from fr3ds.signals.convention import UNDECIDED, study_action
from fr3ds.signals.motion import Motion, join_columns, next_state

SAMPLE = "the built-in synthetic sample"


@dataclass(frozen=True)
class Demonstration:
    episode: int
    state: Array  # (T, J) float64, in the dataset's units
    command: Array | None  # (T, J), recorded or recovered

    def start(self, frames: int) -> "Demonstration":
        return Demonstration(self.episode, self.state[:frames], None if self.command is None else self.command[:frames])

    @property
    def achieved(self) -> Array:
        """(T, J) the next state; the last frame holds."""
        return next_state(self.state)


@dataclass(frozen=True)
class Demonstrations:
    source: str
    fps: float
    robot: str | None
    joints: list[str]  # grippers are left out
    action: str  # the convention of the dataset's own action
    commands: str | None  # "command" if they were recorded, "recovered" if they are an estimate
    episodes: list[Demonstration]
    left_out: list[LeftOut]
    declared: Mapping[str, Any]  # what meta/fr3ds.json says of the action


def load_demonstrations(dataset: str | Path | None = None) -> Demonstrations:
    """The moving episodes of a dataset, or of the built-in sample."""
    if dataset is None:
        return demonstrations_of(SAMPLE, _sample(), [], {})
    opened = open_dataset(dataset, video=False)
    motion, problems = load_motion(opened)
    left_out = [LeftOut(f"episode {episode}", problem) for episode, problem in problems.items()]
    if motion is None:
        cause = f"{left_out[0].what}: {left_out[0].reason}" if left_out else "it has no observation.state"
        raise DataError(f"{dataset} has no motion to simulate ({cause}). `fr3ds validate` lists its defects.")
    return demonstrations_of(str(dataset), motion, left_out, opened.declaration.get("action", {}))


def _sample() -> Motion:
    episodes = [teleoperate(300, seed, span=0.35) for seed in range(4)]
    names = (*joint_names(7), GRIPPER)
    values = {STATE: np.concatenate([e.state for e in episodes]), ACTION: np.concatenate([e.command for e in episodes])}
    schema = guess_schema(dict.fromkeys(values, Described("float32", (len(names),), names)), "fr3")
    state = join_columns(schema, values, [STATE], None)
    command = join_columns(schema, values, [ACTION], state)
    return Motion(20, list(range(4)), np.arange(5) * 300, state, action=command, robot="fr3")


def demonstrations_of(
    source: str, motion: Motion, left_out: list[LeftOut], declared: Mapping[str, Any]
) -> Demonstrations:
    candidates = [(c, study_action(motion, c)) for c in (motion.action, motion.command) if c is not None]
    if not candidates:
        raise DataError(f"{source} has no action. `fr3ds convert --action achieved` gives it the next state.")
    # The source of commands is whichever of the two has them in most episodes.
    columns, study = max(reversed(candidates), key=lambda candidate: candidate[1].by_episode.count("command"))
    commanded = "command" in study.by_episode
    if not commanded:
        columns, study = candidates[0]
    if study.convention == UNDECIDED:
        raise DataError(f"Nothing moves in {source}, so there is nothing to simulate.")
    if study.convention == "other":
        raise DataError(
            f"The action in {source} does not track the state: it holds velocities or deltas, perhaps. "
            "The follower model needs position targets in the state's own units."
        )
    states, targets = [pair.state for pair in study.arm], [pair.action for pair in study.arm]
    episodes = []
    for number, span, label in zip(motion.episodes, motion.spans, study.by_episode, strict=True):
        if label == UNDECIDED:
            left_out.append(LeftOut(f"episode {number}", "the arm stands still"))
        elif commanded and label != "command":
            left_out.append(LeftOut(f"episode {number}", "it has no commands, unlike the others"))
        else:
            state = np.ascontiguousarray(motion.state.values[span, states], dtype=np.float64)
            command = np.ascontiguousarray(columns.values[span, targets], dtype=np.float64) if commanded else None
            episodes.append(Demonstration(number, state, command))
    names = [pair.name for pair in study.arm]
    action = candidates[0][1].convention if motion.action else "none"
    if action == "command" and declared.get("convention") == "recovered":
        action = "recovered"
    commands = (
        None if not commanded else "recovered" if action == "recovered" and columns is motion.action else "command"
    )
    return Demonstrations(source, motion.fps, motion.robot, names, action, commands, episodes, left_out, declared)
