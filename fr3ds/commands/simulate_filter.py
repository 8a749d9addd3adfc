"""`fr3ds simulate-filter`."""

from dataclasses import dataclass, replace
from pathlib import Path

from fr3ds.episode import LeftOut
from fr3ds.errors import DataError
from fr3ds.follower.demonstrations import load_demonstrations
from fr3ds.follower.filter import respond
from fr3ds.follower.parameters import Follower, FollowerChoice
from fr3ds.follower.replay import MIN_FRAMES, Replay, measure_replay
from fr3ds.follower.saved import load_follower
from fr3ds.follower.setup import follower_for
from fr3ds.views.figure import plot_path


@dataclass(frozen=True)
class FilterSimulation:
    dataset: str
    fps: float
    follower: Follower
    rows: list[Replay]  # the leader, the recording, and the replay of each action
    verdict: str
    left_out: list[LeftOut]


def simulate_filter(
    dataset: str | Path | None = None,
    *,
    follower: str | Path | None = None,
    wn: float | None = None,
    delay_ms: float | None = None,
    v_max: float | None = None,
    a_max: float | None = None,
    j_max: float | None = None,
    plot: str | Path | None = None,
) -> FilterSimulation:
    """Replay the command and the achieved action through the follower, and compare each with the recording."""
    picture = plot_path(plot)
    choice = FollowerChoice(load_follower(follower), wn, delay_ms, v_max, a_max, j_max)
    shown = load_demonstrations(dataset)
    episodes = [episode for episode in shown.episodes if len(episode.state) >= MIN_FRAMES]
    if not episodes:
        raise DataError(f"Every episode of {shown.source} is shorter than {MIN_FRAMES} frames, too short to replay.")
    short = [
        LeftOut(f"episode {e.episode}", "too short to replay") for e in shown.episodes if len(e.state) < MIN_FRAMES
    ]
    chosen = follower_for(shown, choice)
    centred, recorded = [replace(joint, offset=0) for joint in chosen.joints], [e.state for e in episodes]
    commands = [e.command - chosen.offsets for e in episodes if e.command is not None]

    motions = {"leader": commands} if shown.commands == "command" else {}
    motions["recorded"] = recorded
    for action, targets in ((shown.commands, commands), ("achieved", [e.achieved for e in episodes])):
        if action:
            replays = zip(targets, recorded, strict=True)
            motions[f"{action} replay"] = [respond(centred, u, shown.fps, state[0]) for u, state in replays]
    rows = [
        measure_replay(name, motion, recorded, motions.get("leader"), shown.fps) for name, motion in motions.items()
    ]
    if picture:
        from fr3ds.views.follower_plots import plot_replays

        plot_replays(picture, shown, motions)
    verdict = chosen.qualify(_verdict({row.motion: row for row in rows}, shown.fps))
    return FilterSimulation(shown.source, shown.fps, chosen, rows, verdict, shown.left_out + short)


def _verdict(rows: dict[str, Replay], fps: float) -> str:
    achieved, command = rows["achieved replay"], rows.get("command replay")
    sentence = (
        f"replaying the achieved action filters the motion a second time: the arm runs {achieved.lag_ticks:.1f} ticks "
        f"({achieved.lag_ticks / fps * 1000:.0f} ms) behind the recording, with an RMS error of {achieved.rms_error:.3g}"
    )
    return sentence + (f", against {command.rms_error:.3g} for the command." if command else ".")
