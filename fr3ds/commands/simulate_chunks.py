"""`fr3ds simulate-chunks`."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from shlex import quote

from fr3ds.arrays import Array
from fr3ds.episode import LeftOut
from fr3ds.errors import DataError, UsageError, require_choice, require_range
from fr3ds.follower.chunks import ACT_DECAY, EXECUTORS, Course, Run, course_of, run_course, schedule_of
from fr3ds.follower.demonstrations import Demonstrations, load_demonstrations
from fr3ds.follower.executor import run_policy
from fr3ds.follower.filter import compile_filters, respond
from fr3ds.follower.parameters import Follower, FollowerChoice
from fr3ds.follower.saved import load_follower
from fr3ds.follower.setup import follower_for
from fr3ds.schema.groups import Convention
from fr3ds.signals.motion import next_state
from fr3ds.views.figure import plot_path
from fr3ds.wording import count

KEEPS_PACE = 0.95


@dataclass(frozen=True)
class ChunkSimulation:
    dataset: str
    fps: float
    action: str  # the dataset's own convention
    follower: Follower
    runs: list[Run]
    verdict: str
    left_out: list[LeftOut]


def simulate_chunks(
    dataset: str | Path | None = None,
    *,
    horizon: int | Sequence[int] = 10,
    executor: str | Sequence[str] = "sync",
    gap_ms: float = 0,
    ensemble_decay: float = ACT_DECAY,
    follower: str | Path | None = None,
    wn: float | None = None,
    delay_ms: float | None = None,
    v_max: float | None = None,
    a_max: float | None = None,
    j_max: float | None = None,
    plot: str | Path | None = None,
    group: str | None = None,
    rig: str | Path | None = None,
) -> ChunkSimulation:
    """Run a perfect chunking policy through the follower, for each executor, horizon and action.

    The actions are the achieved one and the command, which is recovered if it was not recorded.
    One policy drives all arms, each joint through its own filter.
    `group` takes one arm, hand or other group alone; the `[[groups]]` of a `rig` file override the schema.
    """
    horizons = list(dict.fromkeys(map(int, horizon))) if isinstance(horizon, Sequence) else [int(horizon)]
    executors = [executor] if isinstance(executor, str) else list(dict.fromkeys(executor))
    _check_options(horizons, executors, gap_ms, ensemble_decay)
    picture = plot_path(plot)
    choice = FollowerChoice(load_follower(follower), wn, delay_ms, v_max, a_max, j_max)
    name = "DATASET" if dataset is None else quote(str(dataset))
    return simulate_demonstrations(
        load_demonstrations(dataset, group=group, rig=rig),
        choice,
        horizons,
        executors,
        gap_ms,
        ensemble_decay,
        picture,
        name,
    )


def simulate_demonstrations(
    demos: Demonstrations,
    choice: FollowerChoice,
    horizons: Sequence[int],
    executors: Sequence[str] = ("sync",),
    gap_ms: float = 0,
    ensemble_decay: float = ACT_DECAY,
    picture: Path | None = None,
    name: str = "DATASET",
) -> ChunkSimulation:
    """`name` is the dataset as the verdict's advice should spell it."""
    if (longest := max(len(episode.state) for episode in demos.episodes)) <= max(horizons):
        raise DataError(
            f"No episode of {demos.source} is longer than a chunk of {max(horizons)}: "
            f"the longest has {count(longest, 'frame')}. Give a smaller --horizon."
        )
    chosen = follower_for(demos, choice)
    kernel = compile_filters(chosen.joints, demos.fps)
    schedules = {(e, h): schedule_of(e, h, gap_ms, ensemble_decay, kernel) for e, h in product(executors, horizons)}
    course, actions = _course_and_actions(demos, chosen)

    def run(setting: tuple[str, int], action: str) -> Run:
        overall, episodes = run_course(kernel, course, actions[action], schedules[setting])
        stalled = [episode.episode for episode in episodes if not episode.finished]
        executor, length = setting
        return Run(
            **vars(overall),
            action=action,
            executor=executor,
            horizon=length,
            gap_ms=gap_ms,
            unfinished=stalled,
            episodes=episodes,
        )

    with ThreadPoolExecutor() as threads:
        runs = list(threads.map(lambda job: run(*job), product(schedules, actions)))
    if picture:
        from fr3ds.views.follower_plots import plot_progress

        n = next(n for n, path in enumerate(course.paths) if len(path) == longest)
        traces = {
            setting: {a: run_policy(kernel, course.paths[n], actions[a][n], s, course.tolerance)[0] for a in actions}
            for setting, s in schedules.items()
        }
        plot_progress(picture, traces, course.moving[n], demos.fps)
    short = [
        LeftOut(f"episode {episode.episode}", f"no longer than a chunk of {min(h for h in horizons if h >= frames)}")
        for episode in demos.episodes
        if (frames := len(episode.state)) <= max(horizons)
    ]
    verdict = chosen.qualify(_verdict(demos, runs, name))
    return ChunkSimulation(demos.source, demos.fps, demos.action, chosen, runs, verdict, demos.left_out + short)


def _check_options(horizons: list[int], executors: list[str], gap_ms: float, decay: float) -> None:
    if not horizons or not executors:
        raise UsageError("Give at least one horizon and one executor.")
    for horizon in horizons:
        require_range("--horizon", horizon, 1, 1000)
    for executor in executors:
        require_choice("--executor", executor, EXECUTORS)
    require_range("--gap-ms", gap_ms, 0, 5000)
    require_range("--ensemble-decay", decay, -0.5, 0.5)


def _course_and_actions(demos: Demonstrations, follower: Follower) -> tuple[Course, dict[str, list[Array]]]:
    """Both in the follower's own coordinates, without the commands' offsets."""
    paths = [episode.state for episode in demos.episodes]
    commands = [episode.command for episode in demos.episodes if episode.command is not None]
    if (
        demos.commands is Convention.COMMAND
    ):  # follow the model's own response, so that its error does not pass for regression
        paths = [respond(follower.joints, u, demos.fps, path[0]) for u, path in zip(commands, paths, strict=True)]
    elif not commands:
        from fr3ds.follower.recover import recover_commands  # SciPy is slow to import

        commands = [recover_commands(follower.joints, path, demos.fps) for path in paths]
    course = course_of(
        [episode.episode for episode in demos.episodes], paths, noisy=demos.commands is not Convention.COMMAND
    )
    actions: dict[str, list[Array]] = {Convention.ACHIEVED: list(map(next_state, paths))}
    return course, actions | {
        demos.commands or Convention.RECOVERED: [command - follower.offsets for command in commands]
    }


def _verdict(demos: Demonstrations, runs: list[Run], dataset: str) -> str:
    """For the setting that is hardest on the achieved action."""
    achieved, better = min(zip(runs[::2], runs[1::2], strict=True), key=lambda pair: pair[0].efficiency)
    setting = f"at horizon {achieved.horizon}" + (f" with {achieved.executor}" if achieved.executor != "sync" else "")
    cost = f"takes {achieved.slowdown:.1f} times as long"
    if achieved.unfinished:
        cost = f"stalls in {count(len(achieved.unfinished), 'episode')}"
    elif achieved.regression_steps >= 0.05:
        cost = f"falls back {achieved.regression_steps:.1f} steps at each chunk and {cost}"
    if demos.action == better.action:
        advice = "keep this action" + (
            ", and shorten the gap" if better.gap_ms and better.efficiency < KEEPS_PACE else ""
        )
        return (
            f"with this dataset's {better.action} action a perfect policy keeps {better.efficiency:.0%} of the "
            f"demonstrated pace {setting}, where the achieved action {cost}: {advice}."
        )
    source = "train on the recorded command" if demos.commands else "record the leader's command, or estimate it"
    advice = f"{source} with `fr3ds convert {dataset} -o FIXED --action {better.action}`"
    if demos.action is not Convention.ACHIEVED:
        return (
            f"this dataset's own action is '{demos.action}', and is not simulated. The {better.action} action keeps "
            f"{better.efficiency:.0%} of the pace {setting}, where the achieved one {cost}: {advice}."
        )
    if achieved.efficiency >= KEEPS_PACE * better.efficiency and not achieved.unfinished:
        return (
            f"the achieved action costs little {setting} ({achieved.efficiency:.0%} of the demonstrated pace): keep it."
        )
    return f"with this dataset's achieved action even a perfect policy {cost} {setting}: {advice}."
