"""Give an episode its `action`."""

from dataclasses import replace

import numpy as np

from fr3ds.episode import Episode, Signal, command_like
from fr3ds.names import ACTION, COMMAND, GRIPPER_COMMAND, STATE, is_gripper


def with_action(episode: Episode, convention: str, commanded: str, retimed: bool) -> Episode:
    """`commanded` is how much of the command every episode of the dataset has."""
    signals = dict(episode.signals)
    gripper_command = signals.pop(GRIPPER_COMMAND, None)
    existing = signals.get(ACTION)
    before = episode.declared.get("action", {}).get("convention")
    if convention == "none" or (before == convention and not (retimed and convention == "achieved")):
        return replace(episode, signals=signals)
    if existing is not None and before == "command":
        signals.setdefault(COMMAND, replace(existing, written_as=None))  # it is the only record of it
    declaration = {"convention": convention}
    if convention == "command":
        action = signals[COMMAND]
    elif existing is not None:
        action = _next_state(signals[STATE], existing)
    elif commanded == "arm":
        action = _next_state(signals[STATE], signals[COMMAND])
        declaration["gripper"] = "command"
    elif commanded == "gripper" and gripper_command is not None:
        action = _next_state(signals[STATE], _arm_and_gripper(signals[STATE], gripper_command))
        declaration["gripper"] = "command"
    else:
        state = signals[STATE]
        action = command_like(state, np.concatenate([state.values[1:], state.values[-1:]]))
        declaration["gripper"] = "achieved"
    signals[ACTION] = replace(action, written_as=existing.written_as if existing else None)
    episode = replace(episode, signals=signals, declared={**episode.declared, "action": declaration})
    if before not in (None, convention):
        return episode.noting(f"the action was '{before}' in the source and is now '{convention}'")
    return episode


def _next_state(state: Signal, template: Signal) -> Signal:
    """`template` with its arm columns set to the next state. The last frame holds."""
    following = np.concatenate([state.values[1:], state.values[-1:]])
    values = template.values.astype(np.result_type(template.values, state.values))
    values[:, list(template.drives)] = following[:, list(template.drives.values())]
    return replace(template, values=values)


def _arm_and_gripper(state: Signal, gripper: Signal) -> Signal:
    assert state.names and state.units and gripper.names and gripper.units  # raw converters name every column
    arm = [column for column, name in enumerate(state.names) if not is_gripper(name)]
    return Signal(
        np.hstack([state.values[:, arm], gripper.values]),
        (*(state.names[column] for column in arm), *gripper.names),
        (*(state.units[column] for column in arm), *gripper.units),
        "held",
        drives=dict(enumerate(arm)),
    )
