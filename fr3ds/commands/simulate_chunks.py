"""`fr3ds simulate-chunks`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fr3ds.episode import LeftOut
from fr3ds.errors import DataError, UsageError, require_range
from fr3ds.follower.demonstrations import Demonstrations, load_demonstrations
from fr3ds.follower.executor import PHASE, SENT, TIME, run_sync
from fr3ds.follower.filter import CASE_STUDY, JointFilter, compile_filters, respond
from fr3ds.kinematics.franka import is_franka


@dataclass(frozen=True)
class Run:
    action: str
    horizon: int
    executor: str
    efficiency: float
    slowdown: float
    lag_steps: float
    regression_steps: float
    backward_fraction: float


@dataclass(frozen=True)
class ChunkSimulation:
    dataset: str
    follower: JointFilter
    runs: list[Run]
    left_out: list[LeftOut]


def simulate_chunks(
    dataset: str | Path | None = None,
    *,
    horizon: int | Sequence[int] = 10,
    wn: float | None = None,
    v_max: float | None = None,
    a_max: float | None = None,
) -> ChunkSimulation:
    """Run a perfect chunking policy through the follower, with the achieved action and with the command."""
    horizons = [horizon] if isinstance(horizon, int) else list(horizon)
    for steps in horizons:
        require_range("--horizon", steps, 1, 1000)
    require_range("--wn", wn, 0.1, 300)
    shown = load_demonstrations(dataset)
    if wn is None and not is_franka(shown.robot):
        raise UsageError(f"{shown.source} is not from an FR3. Give its follower's --wn.")
    follower = CASE_STUDY if wn is None else JointFilter(wn, v_max=v_max, a_max=a_max)
    actions = ["achieved", "command"] if shown.commanded else ["achieved"]
    runs = [_run(shown, follower, action, steps) for steps in horizons for action in actions]
    return ChunkSimulation(shown.source, follower, runs, shown.left_out)


def _run(shown: Demonstrations, follower: JointFilter, action: str, horizon: int) -> Run:
    filters = [follower] * len(shown.joints)
    traces = []
    for episode in shown.episodes:
        path = (
            episode.state if episode.command is None else respond(filters, episode.command, shown.fps, episode.state[0])
        )
        actions = episode.command if action == "command" else np.concatenate([path[1:], path[-1:]])
        traces.append(run_sync(compile_filters(filters, shown.fps), path, actions, horizon, 1e-4))
    if not (ticks := sum(trace[-1, TIME] for trace in traces)):
        raise DataError(f"Every episode is shorter than a chunk of {horizon}. Give a smaller --horizon.")
    efficiency = float(sum(trace[-1, PHASE] for trace in traces) / ticks)
    lags = np.concatenate([trace[1:, SENT] - trace[1:, PHASE] for trace in traces])
    regression = float((lags - 1).clip(0).mean())
    return Run(
        action, horizon, "sync", efficiency, 1 / efficiency, float(lags.mean()), regression, float((lags > 1).mean())
    )
