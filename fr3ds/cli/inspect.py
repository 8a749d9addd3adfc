"""The options and output of `fr3ds inspect`."""

from itertools import groupby, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import fr3ds
from fr3ds.cli import options
from fr3ds.cli.options import option
from fr3ds.cli.output import run_command, say, table
from fr3ds.wording import some

if TYPE_CHECKING:
    from fr3ds.commands.inspect import InspectedGroup, Inspection

HEADER = ("group", "kind", "columns", "unit", "holds", "followed by")
TIMINGS = {"event": "Events, which survive thinning", "reference": "Rows of the task table"}


def inspect(
    source: options.Dataset,
    rig: options.Groups = None,
    write_rig: Annotated[Path | None, option("Save the groups as a new rig file, to edit.", "FILE")] = None,
    as_json: options.Json = False,
) -> None:
    """Show what each column of a dataset is taken to mean.

    Example: fr3ds inspect dataset --write-rig rig.toml
    """
    run_command(lambda: fr3ds.inspect(source, rig=rig, write_rig=write_rig), show_groups, as_json)


def show_groups(result: "Inspection") -> None:
    say(f"The groups of {result.source} ({result.robot or 'no robot named'}; {result.origin})\n", bold=True)
    rows = []
    for feature, groups in groupby(result.groups, lambda group: group.feature):
        rows += [("" if position else feature, *_cells(group)) for position, group in enumerate(groups)]
    if rows:
        table(("feature", *HEADER), rows, text_columns=len(HEADER) + 1)
    else:
        say("  No feature is a state, an action or a command.")
    say()
    for note in result.notes:
        say(note)
    for timing, title in TIMINGS.items():
        if keys := [key for key, own in result.timing.items() if own == timing]:
            say(f"{title}: {some(keys, 8)}")
    if result.rig:
        say(f"Wrote {result.rig}. Edit it, and pass it as --rig.")
    else:
        say("A dash is unknown. To correct a group, save them with --write-rig FILE, edit that, and pass it as --rig.")


def _cells(group: "InspectedGroup") -> tuple[str | None, ...]:
    units = [group.unit] if group.angular_unit in (None, group.unit) else [group.unit, group.angular_unit]
    holds = [group.mode, group.rotation, f"in {group.frame}" if group.frame else None]
    follower = f"{group.follower['feature']} {_runs(group.follower['columns'])}" if group.follower else ""
    unit = ", ".join(unit or "-" for unit in units)
    return group.name, group.kind, _runs(group.columns), unit, " ".join(filter(None, holds)), follower


def _runs(columns: list[int]) -> str:
    """4, 5, 6, 0 as '4-6,0', since their order has a meaning."""
    breaks = [place for place, (before, after) in enumerate(pairwise(columns), 1) if after != before + 1]
    runs = [columns[start:stop] for start, stop in pairwise([0, *breaks, len(columns)])]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
