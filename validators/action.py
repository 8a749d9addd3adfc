"""What is the action, and is it what the dataset or the user says it is?"""

from dataclasses import dataclass, field, replace

import numpy as np

from fr3ds.names import AUGMENTED
from fr3ds.signals.convention import UNDECIDED, ActionStudy, agrees, most_common
from fr3ds.signals.motion import Motion
from fr3ds.validators.findings import Check
from fr3ds.validators.scan import Scan
from fr3ds.wording import count, some

USE_COMMAND = "`fr3ds convert DATASET -o FIXED --action command` uses the recorded command."
RECORD_COMMAND = (
    "Record the leader's command as the action, or estimate it: `fr3ds convert DATASET -o FIXED --action recovered`."
)

ACHIEVED = Check(
    "action-achieved",
    "warning",
    "The action is the follower's next state. A policy trained on it is filtered twice, lags, and falls back at each chunk.",
    RECORD_COMMAND,
)
CURRENT = Check(
    "action-current",
    "error",
    "The action equals the current state, so it never tells the robot to move.",
    "`fr3ds convert DATASET -o FIXED --action achieved` uses the next state.",
)
MIXED = Check(
    "action-mixed",
    "error",
    "Episodes, or joints of the arm, follow different action conventions.",
    "`fr3ds convert DATASET -o FIXED --action achieved` makes them alike; "
    "--action command with --skip-bad keeps the commanded ones.",
)
UNEXPECTED = Check(
    "action-unexpected",
    "error",
    "The convention contradicts --expect-action or the dataset's own declaration.",
    "Convert again with the --action you want.",
)
ESTIMATED = Check(
    "action-estimated",
    "info",
    "The action is a recovered command: an estimate, without the lead that contact or saturation hid.",
    "Record the leader's command in new demonstrations.",
)
NOISY = Check(
    "action-augmented",
    "info",
    "The action has synthetic noise on it, from `fr3ds csp augment`.",
    "None needed if it is meant.",
)
GRIPPER = Check(
    "action-gripper",
    "info",
    "The gripper's action follows another convention than the arm's, such as a command beside achieved joints.",
    "None needed if it is meant. A gripper that holds an object needs its command, not the width it reached.",
)
CHECKS = (ACHIEVED, CURRENT, MIXED, UNEXPECTED, ESTIMATED, NOISY, GRIPPER)


@dataclass(frozen=True)
class Dimension:
    name: str
    convention: str | None  # None if it never moves
    lag_ticks: float
    offset: float


@dataclass(frozen=True)
class ActionSummary:
    """Differences are maxima over the arm's joints, in the dataset's units."""

    convention: str = "other"  # command, achieved, current, mixed or other
    lag_ticks: float | None = None  # by which the state trails the action
    next_state_difference: float | None = None  # |action[t] - state[t+1]|
    command_difference: float | None = None  # |action - commanded_state|
    dimensions: list[Dimension] = field(default_factory=list)
    by_episode: list[str | None] = field(default_factory=list)
    declared: str | None = None  # in meta/fr3ds.json


def run(scan: Scan) -> None:
    motion, study = scan.motion, scan.action_study
    if motion is None or study is None or study.convention == UNDECIDED:
        reason = "the action never moves" if study else "there is no readable state and action"
        scan.findings.skip(reason, *CHECKS)
        if scan.expect_action:
            scan.findings.add(UNEXPECTED, f"expected a '{scan.expect_action}' action, but {reason}")
        return
    declared = scan.declaration.get("action", {}).get("convention")
    summary = scan.summary["action"] = replace(_summarise(motion, study), declared=declared)
    fix = USE_COMMAND if motion.command else None
    if study.convention == "achieved":
        message = (
            "the action is the achieved motion (action[t] == state[t+1]), not the leader's command. "
            "A chunking policy will lag and stutter: `fr3ds simulate-chunks` says how much"
        )
        scan.findings.add(ACHIEVED, message, value=summary.next_state_difference, fix=fix)
    elif study.convention == "current":
        scan.findings.add(CURRENT, "action[t] == state[t] on every joint", fix=fix)
    elif study.convention == "mixed":
        _report_mixture(scan, motion, study)
    for position, pair in enumerate(study.pairs):
        if (
            pair.gripper
            and study.convention != "other"
            and (own := study.convention_of(position)) not in (UNDECIDED, study.convention)
        ):
            scan.findings.add(GRIPPER, f"the action is '{own}' on {pair.name} but '{study.convention}' on the arm")
    if declared == "recovered":
        scan.findings.add(ESTIMATED, "the action is an estimate of the command, recovered from the achieved motion")
    elif declared == AUGMENTED:
        scan.findings.add(NOISY, "the action has synthetic teleoperation noise on it")
        if scan.expect_action:
            scan.findings.add(
                UNEXPECTED, f"--expect-action says '{scan.expect_action}' but the action is '{AUGMENTED}'"
            )
    for who, expected in (("--expect-action", scan.expect_action), ("meta/fr3ds.json", declared)):
        if expected and not agrees(expected, study.convention):
            message = f"{who} says '{expected}' but the action is '{study.convention}'"
            scan.findings.add(UNEXPECTED, message, subject=who)


def _summarise(motion: Motion, study: ActionStudy) -> ActionSummary:
    assert motion.action is not None
    arm = [position for position, pair in enumerate(study.pairs) if not pair.gripper]
    comparable = bool(arm) and study.convention != "other"
    command_difference = None
    if comparable and motion.command and motion.command.values.shape == motion.action.values.shape:
        columns = [(motion.action.values[:, p.action], motion.command.values[:, p.action]) for p in study.arm]
        command_difference = max(float(np.abs(action - command).max()) for action, command in columns)
    return ActionSummary(
        study.convention,
        study.lag_ticks,
        float(study.next_state_error[:, arm].max()) if comparable else None,
        command_difference,
        [
            Dimension(pair.name, study.convention_of(position) or None, round(pair.lag_ticks, 2), pair.offset)
            for position, pair in enumerate(study.pairs)
        ],
        [label or None for label in study.by_episode],
    )


def _report_mixture(scan: Scan, motion: Motion, study: ActionStudy) -> None:
    usual = most_common(study.by_episode)
    odd = [e for e, label in zip(motion.episodes, study.by_episode, strict=True) if label not in (usual, UNDECIDED)]
    if odd:
        kinds = sorted(set(study.by_episode) - {usual, UNDECIDED})
        message = f"the action is '{usual}' in most episodes but '{' or '.join(kinds)}' in {count(len(odd), 'episode')}"
    else:
        groups: dict[str, list[str]] = {}
        for position, pair in enumerate(study.pairs):
            groups.setdefault(study.convention_of(position), []).append(pair.name)
        message = "the action is " + " but ".join(
            f"'{kind}' on {some(names)}" for kind, names in groups.items() if kind
        )
    scan.findings.add(MIXED, message, episodes=odd)
