"""The options and output of the follower simulator's commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import fr3ds
from fr3ds.cli.output import Json, list_left_out, run_command, say, table

if TYPE_CHECKING:
    from fr3ds.commands.simulate_chunks import ChunkSimulation


def simulate_chunks(
    dataset: Annotated[Path | None, Argument(help="A LeRobot dataset. Default: a synthetic sample.")] = None,
    horizon: Annotated[list[int] | None, Option(help="Actions run from each chunk; repeatable. Default: 10.")] = None,
    wn: Annotated[float | None, Option(help="The follower's natural frequency, in rad/s.")] = None,
    v_max: Annotated[float | None, Option(help="Its speed limit.")] = None,
    a_max: Annotated[float | None, Option(help="Its acceleration limit.")] = None,
    as_json: Json = False,
) -> None:
    """Predict how a chunking policy will stutter.

    Example: fr3ds simulate-chunks dataset --horizon 10
    """
    run_command(
        lambda: fr3ds.simulate_chunks(dataset, horizon=horizon or 10, wn=wn, v_max=v_max, a_max=a_max),
        show_chunks,
        as_json,
    )


def chunk_table(result: "ChunkSimulation") -> None:
    rows = [
        (
            r.action,
            r.horizon,
            f"{r.efficiency:.2f}",
            f"{r.slowdown:.2f}x",
            f"{r.lag_steps:.1f}",
            f"{r.backward_fraction:.0%}",
        )
        for r in result.runs
    ]
    table(("action", "horizon", "efficiency", "slowdown", "lag steps", "backward"), rows)


def show_chunks(result: "ChunkSimulation") -> None:
    say(f"A perfect policy on {result.dataset}", bold=True)
    say(f"Follower: {result.follower}\n")
    chunk_table(result)
    list_left_out("Left out", result.left_out)
