"""`fr3ds csp spectrum`."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fr3ds.arrays import Array
from fr3ds.csp.bands import dct, idct
from fr3ds.csp.chunks import Chunks, load_chunks
from fr3ds.errors import DataError
from fr3ds.kinematics.franka import JOINT_COUNT, is_franka
from fr3ds.schema.groups import Convention
from fr3ds.views.figure import plot_path

KEPT_ENERGY = 0.98
TOOL_POSES = 60_000  # for the error in millimetres, over all lambdas


@dataclass(frozen=True)
class ActionBands:
    """Entry i of an error is for lambda = i + 1."""

    action: str  # its convention
    energy: list[float]  # share, by coefficient
    error: list[float]  # RMS over the arm's columns, in the dataset's unit
    error_mm: list[float] | None  # RMS at the tool, for a Franka, on a sample of the chunks
    suggested_lambda: int


@dataclass(frozen=True)
class ActionSpectrum:
    dataset: str
    chunk: int
    relative: bool  # to the current state, as positions are
    actions: list[ActionBands]  # the dataset's own first
    verdict: str


def spectrum(dataset: str | Path, *, chunk: int = 32, plot: str | Path | None = None) -> ActionSpectrum:
    """The energy of each DCT coefficient of the action chunks, and the error of keeping only the first lambda."""
    picture, own = plot_path(plot), load_chunks(dataset, chunk)
    own = replace(own, relative=own.holds_positions, centred=True)
    if not len(own.whole_starts()):
        raise DataError(f"No episode of {own.name} is as long as a chunk of {chunk}. Give a smaller --chunk.")
    actions = [_measure(chunks) for chunks in (own, *_counterpart(own))]
    if picture:
        from fr3ds.views.csp_plots import plot_bands

        plot_bands(picture, [vars(action) for action in actions])
    low = actions[0].suggested_lambda
    verdict = (
        f"Use lambda {low} of {chunk}: the coarse band then holds {sum(actions[0].energy[:low]):.2%} of the energy."
    )
    fine = {action.action: action.error[low - 1] for action in actions}
    if fine.get("command") and "achieved" in fine:
        verdict += (
            f" The achieved motion's fine band has {fine['achieved'] / fine['command']:.0%} of the command's amplitude."
        )
    return ActionSpectrum(own.name, chunk, own.relative, actions, verdict)


def _counterpart(own: Chunks) -> list[Chunks]:
    """The achieved motion beside a command, or the command beside an achieved action."""
    motion = own.motion
    if own.study.convention is Convention.COMMAND:
        values, following = own.action.values.copy(), np.arange(len(own)) + motion.rows_with_future(1)
        for pair in own.study.arm:
            values[:, pair.action] = motion.state.values[following, pair.state]
        return [own.of(replace(own.action, values=values))]
    return [own.of(motion.command)] if own.study.convention is Convention.ACHIEVED and motion.command else []


def _measure(chunks: Chunks) -> ActionBands:
    starts, arm = chunks.whole_starts(), chunks.arm
    power = sum(np.square(dct(b.actions[..., arm]), dtype=np.float64).sum(axis=(0, 2)) for b in chunks.batches(starts))
    power = np.asarray(power) / (len(starts) * len(arm))
    if not power.any():
        raise DataError(f"Nothing moves in {chunks.name}, so its action has no spectrum.")
    dropped = np.append(np.cumsum(power[::-1])[::-1][1:], 0)  # the transform keeps energy
    errors = np.sqrt(dropped / chunks.steps).tolist()
    return ActionBands(
        chunks.study.convention, (power / power.sum()).tolist(), errors, _tool_errors(chunks), _suggest(power)
    )


def _suggest(power: Array) -> int:
    """The larger of where the energy passes KEPT_ENERGY, and the elbow: where the log power sags most below its chord."""
    by_energy = int(np.searchsorted(np.cumsum(power) / power.sum(), KEPT_ENERGY)) + 1
    logs = np.log(power + power.max() * 1e-16)
    return min(max(by_energy, int((np.linspace(logs[0], logs[-1], len(logs)) - logs).argmax()) + 1), len(power) - 1)


def _tool_errors(chunks: Chunks) -> list[float] | None:
    if not (chunks.relative and is_franka(chunks.motion.robot) and len(chunks.arm) == JOINT_COUNT):
        return None
    joints = replace(chunks, relative=False)[chunks.whole_starts(TOOL_POSES // chunks.steps**2 + 1)].actions[
        ..., chunks.arm
    ]
    if np.abs(joints).max() > 2 * np.pi:
        return None
    from fr3ds.kinematics.arm import franka  # pinocchio is slow to import

    def tool(angles: Array) -> Array:
        return (franka().last_joint_poses(angles.reshape(-1, JOINT_COUNT)) @ franka().tool)[:, :3, 3]

    coefficients, exact = dct(joints.astype(np.float64)), tool(joints)
    coarse = (idct(coefficients * (np.arange(chunks.steps) <= last)[:, None]) for last in range(chunks.steps))
    return [1000 * float(np.sqrt(np.square(tool(angles) - exact).sum(axis=1).mean())) for angles in coarse]
