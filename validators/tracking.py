"""How does the state follow the action: how late, how far off, and is the action the recorded command?"""

import numpy as np

from fr3ds.episode import Array
from fr3ds.signals.convention import ROUNDING, UNDECIDED, ActionStudy
from fr3ds.signals.motion import Columns, Motion
from fr3ds.validators.findings import Check
from fr3ds.validators.scan import Scan, frames_of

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
QUARTER_TURN = np.pi / 2


def run(scan: Scan) -> None:
    motion, study = scan.motion, scan.action_study
    if motion is None or motion.action is None or study is None or study.convention in ("other", UNDECIDED):
        scan.findings.skip("there is no action that the state follows", *CHECKS)
        return
    _check_lag(scan, motion, motion.action, study)
    _check_offsets(scan, motion, motion.action, study)
    _check_command(scan, motion, motion.action, study)


def _check_lag(scan: Scan, motion: Motion, action: Columns, study: ActionStudy) -> None:
    lag = study.lag_ticks
    if lag and lag / motion.fps > MAX_LAG_S:
        scan.findings.add(LAG, f"the state trails the action by {lag / motion.fps:.2f} s ({lag:g} ticks)", value=lag)
    elif lag == 0 and study.convention == "command":
        rows = np.flatnonzero(motion.rows_with_future(1))
        same, earlier = (
            sum(
                (action.values[rows + 1, p.action] - motion.state.values[rows + shift, p.state]).var()
                for p in study.arm
            )
            for shift in (1, 0)
        )
        if earlier < 0.8 * same:
            scan.findings.add(LAG, "the action trails the state, so it cannot be what moved the arm")


def _check_offsets(scan: Scan, motion: Motion, action: Columns, study: ActionStudy) -> None:
    partners = {pair.action: pair.state for pair in study.arm}
    if action.names == motion.state.names and action.values.shape == motion.state.values.shape:
        # An offset in only some episodes hides that a column follows its namesake.
        paired = {column for pair in study.pairs for column in (pair.action, pair.state)}
        partners |= {column: column for column in range(action.values.shape[1]) if column not in paired}
    noticeable = 0.25 * max(pair.spread for pair in study.arm)

    def by_episode(values: Array) -> Array:
        return np.add.reduceat(values, motion.bounds[:-1], dtype=np.float64) / np.diff(motion.bounds)

    for column, partner in partners.items():
        lead = action.values[:, column] - motion.state.values[:, partner]
        offsets = by_episode(lead)
        wander = np.sqrt((by_episode(lead * lead) - offsets**2).clip(0))
        if (off := np.abs(offsets) > np.maximum(noticeable, 3 * wander)).any():
            offset = float(offsets[off][np.abs(offsets[off]).argmax()])
            turns = round(offset / QUARTER_TURN)
            hint = ", a multiple of pi/2" if 0 < abs(turns) <= 4 and abs(offset - turns * QUARTER_TURN) < 0.1 else ""
            message = f"the action of {action.name(column)} lies {offset:.3g} from its state{hint}"
            scan.findings.add(
                OFFSET, message, subject=str(column), episodes=np.array(motion.episodes)[off], value=offset
            )


def _check_command(scan: Scan, motion: Motion, action: Columns, study: ActionStudy) -> None:
    promised = "command" in (scan.expect_action, scan.declaration.get("action", {}).get("convention"))
    if motion.command is None or motion.command.values.shape != action.values.shape or not promised:
        scan.findings.skip("no action is promised to equal a recorded command", NOT_COMMAND)
    elif study.convention == "command":
        differs, worst = np.zeros(len(action.values), bool), 0.0
        for pair in study.arm:
            command = motion.command.values[:, pair.action]
            errors = np.abs(action.values[:, pair.action] - command)
            differs, worst = differs | (errors > ROUNDING * np.abs(command).max()), max(worst, float(errors.max()))
        if differs.any():
            message = f"the action differs from the recorded command by up to {worst:.3g} in {differs.sum():,} frames"
            scan.findings.add(
                NOT_COMMAND, message, frames=frames_of(differs, motion.bounds, motion.episodes), value=worst
            )
