"""How does the state follow the action: how late, how far off, and is the action the recorded command?"""

import numpy as np

from fr3ds.arrays import Array
from fr3ds.schema.groups import Convention, Kind, units_differ
from fr3ds.signals.convention import FAINT, ROUNDING, UNDECIDED, GroupStudy
from fr3ds.signals.motion import Columns, Motion
from fr3ds.validators.action import command_differences, followed_groups
from fr3ds.validators.findings import Check, natural_order
from fr3ds.validators.scan import Scan
from fr3ds.validators.series import frames_of

LAG = Check(
    "action-lag",
    "warning",
    "The state trails the action by over half a second, or the action trails the state.",
    "Check that both are stamped on one clock, and that their columns are not swapped.",
)
OFFSET = Check(
    "action-offset",
    "warning",
    "A joint's action lies a constant distance from its state, as after a leader's power cycle.",
    "Calibrate the leader again. A policy must be deployed with the offset it was trained on.",
)
NOT_COMMAND = Check(
    "action-not-command",
    "error",
    "The action is declared or expected to be the command, but differs from `observation.commanded_state`.",
    "Convert the raw logs again, or drop these episodes.",
)
CHECKS = (LAG, OFFSET, NOT_COMMAND)

MAX_LAG_S = 0.5
QUARTER_TURNS = {"rad": (np.pi / 2, "pi/2"), "deg": (90.0, "90 degrees")}


def run(scan: Scan) -> None:
    motion, study = scan.motion, scan.action_study
    if motion is None or motion.action is None or study is None or study.convention in (Convention.OTHER, UNDECIDED):
        scan.findings.skip("there is no action that the state follows", *CHECKS)
        return
    groups = followed_groups(study)
    for group in groups:
        peers = [
            other
            for other in groups
            if other.kind is group.kind and not units_differ(other.group.unit, group.group.unit)
        ]
        if group.travel >= FAINT * max(peer.travel for peer in peers):  # an idle arm has no lag to speak of
            _check_lag(scan, motion, motion.action, group)
        if group.kind is not Kind.HAND:  # a grasp holds fingers short of their target
            spread = max(pair.spread for peer in peers for pair in peer.pairs)
            _check_offsets(scan, motion, motion.action, group, 0.25 * spread or np.inf)
    _check_command(scan, motion, groups, study.convention)


def _check_lag(scan: Scan, motion: Motion, action: Columns, group: GroupStudy) -> None:
    lag = group.lag_ticks
    if lag and lag / motion.fps > MAX_LAG_S and any(pair.tracks for pair in group.pairs):
        message = f"the state of {group.name} trails the action by {lag / motion.fps:.2f} s ({lag:g} ticks)"
        scan.findings.add(LAG, message, subject=group.name, value=lag)
    elif lag == 0 and group.convention is Convention.COMMAND:
        rows = np.flatnonzero(motion.rows_with_future(1))
        same, earlier = (
            sum(
                (action.values[rows + 1, p.action] - motion.state.values[rows + shift, p.state]).var()
                for p in group.pairs
            )
            for shift in (1, 0)
        )
        if earlier < 0.8 * same:
            message = f"the action of {group.name} trails the state, so it cannot be what moved it"
            scan.findings.add(LAG, message, subject=group.name)


def _check_offsets(scan: Scan, motion: Motion, action: Columns, group: GroupStudy, noticeable: float) -> None:
    def by_episode(values: Array) -> Array:
        return np.add.reduceat(values, motion.bounds[:-1], dtype=np.float64) / np.diff(motion.bounds)

    rotation = group.group.rotation  # whose columns may wrap or change sign
    linear = group.pairs[: -rotation.width] if rotation else group.pairs
    for pair in sorted(linear, key=lambda pair: natural_order(pair.name)):
        lead = action.values[:, pair.action] - motion.state.values[:, pair.state]
        offsets = by_episode(lead)
        wander = np.sqrt((by_episode(lead * lead) - offsets**2).clip(0))
        if (off := np.abs(offsets) > np.maximum(noticeable, 3 * wander)).any():
            offset = float(offsets[off][np.abs(offsets[off]).argmax()])
            message = f"the action of {pair.name} lies {offset:.3g} from its state{_as_turns(offset, group.group.unit)}"
            episodes = np.array(motion.episodes)[off]
            scan.findings.add(OFFSET, message, subject=str(pair.action), episodes=episodes, value=offset)


def _as_turns(offset: float, unit: str | None) -> str:
    if unit not in QUARTER_TURNS:
        return ""
    quarter, name = QUARTER_TURNS[unit]
    turns = offset / quarter
    return f", a multiple of {name}" if 0 < abs(round(turns)) <= 4 and abs(turns - round(turns)) < 0.065 else ""


def _check_command(scan: Scan, motion: Motion, groups: list[GroupStudy], convention: Convention) -> None:
    promised = Convention.COMMAND in (scan.expect_action, scan.declaration.get("action", {}).get("convention"))
    # A hand that is plainly no command has a finding of its own.
    claimed = [
        group for group in groups if promised and group.convention not in (Convention.ACHIEVED, Convention.CURRENT)
    ]
    differs, worst, compared = np.zeros(motion.bounds[-1], bool), 0.0, False
    for group in claimed:
        for errors, command in command_differences(motion, group.group):
            differs |= errors > ROUNDING * np.abs(command).max()
            worst, compared = max(worst, float(errors.max())), True
    if not compared:
        scan.findings.skip("no action is promised to equal a recorded command", NOT_COMMAND)
    elif convention is Convention.COMMAND and differs.any():
        message = f"the action differs from the recorded command by up to {worst:.3g} in {differs.sum():,} frames"
        scan.findings.add(NOT_COMMAND, message, frames=frames_of(differs, motion.bounds, motion.episodes), value=worst)
