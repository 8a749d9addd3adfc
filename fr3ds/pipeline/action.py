"""Give an episode its `action`."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from fr3ds.csp.noise import TeleopNoise
from fr3ds.episode import Episode, Signal, command_like
from fr3ds.follower.parameters import Follower, FollowerChoice, assume_case_study
from fr3ds.names import ACTION, AUGMENTED, COMMAND, GRIPPER_COMMAND, STATE, is_gripper
from fr3ds.pipeline.plan import Recipe
from fr3ds.signals.motion import next_state


def with_action(episode: Episode, recipe: Recipe, retimed: bool) -> Episode:
    convention, commanded = recipe.action, recipe.commanded
    signals = dict(episode.signals)
    gripper_command = signals.pop(GRIPPER_COMMAND, None)
    existing = signals.get(ACTION)
    before = episode.declared.get("action", {}).get("convention")
    stale = (retimed and convention == "achieved") or recipe.follower is not None
    if recipe.noise:
        return _with_noise(episode, *recipe.noise)
    if convention == "none" or (before == convention and not stale):
        return replace(episode, signals=signals)
    if existing is not None and before == "command":
        signals.setdefault(COMMAND, replace(existing, written_as=None))  # it is the only record of it
    declaration: dict[str, Any] = {"convention": convention}
    if convention == "command":
        action = signals[COMMAND]
    elif existing is not None:
        action = _achieved(signals[STATE], existing)
    elif commanded == "arm":
        action = _achieved(signals[STATE], signals[COMMAND])
        declaration["gripper"] = "command"
    elif commanded == "gripper" and gripper_command is not None:
        action = _achieved(signals[STATE], _arm_and_gripper(signals[STATE], gripper_command))
        declaration["gripper"] = "command"
    else:
        state = signals[STATE]
        action = command_like(state, next_state(state.values))
        declaration["gripper"] = "achieved"
    if recipe.follower is not None:
        action, follower = _recovered(signals[STATE], action, episode, recipe.follower)
        declaration |= {"estimate": True, "follower": {"joints": [asdict(joint) for joint in follower.joints]}}
        episode = episode.noting(f"the action is an estimate of the command, through {follower.describe()}")
    signals[ACTION] = replace(action, written_as=existing.written_as if existing else None)
    episode = replace(episode, signals=signals, declared={**episode.declared, "action": declaration})
    if before not in (None, convention):
        return episode.noting(f"the action was '{before}' in the source and is now '{convention}'")
    return episode


def _with_noise(episode: Episode, noise: TeleopNoise, seed: int) -> Episode:
    """Seeded by the episode's numbers, so that neither its place nor the worker matters."""
    action, before = episode.signals[ACTION], episode.declared["action"]
    random = np.random.default_rng([seed, *str(episode.provenance["fingerprint"]).encode()])
    declaration = {"convention": AUGMENTED, "of": before, "noise": noise.level, "seed": seed, "scale": noise.scale}
    if before["convention"] == AUGMENTED:
        episode = episode.noting("the source had noise added already, so this comes on top of it")
    signals = {**episode.signals, ACTION: replace(action, values=noise(action.values, random))}
    episode = replace(episode, signals=signals, declared={**episode.declared, "action": declaration})
    return (
        episode.leaving_out("actions_ee", "it would no longer match the action") if "actions_ee" in signals else episode
    )


def _achieved(state: Signal, template: Signal) -> Signal:
    """`template` with its arm columns set to the next state. The last frame holds."""
    values = template.values.astype(np.result_type(template.values, state.values))
    values[:, list(template.drives)] = next_state(state.values)[:, list(template.drives.values())]
    return replace(template, values=values)


def _recovered(state: Signal, template: Signal, episode: Episode, choice: FollowerChoice) -> tuple[Signal, Follower]:
    from fr3ds.follower.recover import recover_commands  # numba and SciPy are slow to import

    columns = list(template.drives.values())
    joints = state.values[:, columns].astype(np.float64)
    names = [state.names[column] if state.names else f"column {column}" for column in columns]
    follower = choice.resolve(names, lambda: assume_case_study(episode.robot, joints))
    values = template.values.copy()
    values[:, list(template.drives)] = recover_commands(follower.joints, joints, episode.fps)
    return replace(template, values=values), follower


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
