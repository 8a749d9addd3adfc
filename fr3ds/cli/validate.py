"""The options and output of `fr3ds validate`."""

from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import fr3ds
from fr3ds.cli.options import Json
from fr3ds.cli.output import run_command, say
from fr3ds.wording import count, ranges, some

if TYPE_CHECKING:
    from fr3ds.commands.validate import Validation

COLOURS = {"error": "red", "warning": "yellow", "info": "cyan"}


def validate(
    dataset: Annotated[Path, Argument(help="A LeRobot v3.0 or v2.1 dataset.")] = Path(),
    expect_action: Annotated[
        str | None, Option(help="Fail unless the action is this: command or achieved.", metavar="KIND")
    ] = None,
    strict: Annotated[bool, Option("--strict", help="Fail on warnings too.")] = False,
    as_json: Json = False,
) -> None:
    """Check a dataset before anyone trains on it.

    Exits with 1 if it has an error.

    Example: fr3ds validate dataset --expect-action command
    """
    result = run_command(
        lambda: fr3ds.validate(dataset, expect_action=expect_action, strict=strict, progress=True), show, as_json
    )
    raise Exit(0 if result.ok else 1)


def verdict(result: "Validation") -> str:
    errors, warnings = (sum(f.severity == severity for f in result.findings) for severity in ("error", "warning"))
    return f"{'OK' if result.ok else 'FAILED'}: {count(errors, 'error')}, {count(warnings, 'warning')}"


def show(result: "Validation") -> None:
    say(f"{result.dataset}: {count(result.episodes, 'episode')}, {count(result.frames, 'frame')}", bold=True)
    action = result.action
    if action.by_episode:
        lag = "" if action.lag_ticks is None else f"; the state trails it by {action.lag_ticks:g} ticks"
        say(f"Action: {action.convention}{lag}")
    for name, difference in (
        ("state[t+1]", action.next_state_difference),
        ("commanded_state[t]", action.command_difference),
    ):
        if difference is not None:
            say(f"  max |action[t] - {name}| = {difference:.3g}")
    if saturation := result.ee_saturation:
        frames = saturation.frames_by_episode
        say(f"Saturated EE-delta frames by episode: {some(map(str, frames), 12) if any(frames) else 'none'}")
    for finding in result.findings:
        where = f"  episode{'s' * (len(finding.episodes) > 1)} {ranges(finding.episodes)}" if finding.episodes else ""
        more = f" (and {finding.occurrences - 1:,} more like it)" if finding.occurrences > 1 else ""
        say(f"\n{finding.severity}  {finding.check}{where}", fg=COLOURS[finding.severity], bold=True)
        say(f"  {finding.message}{more}")
        say(f"  Fix: {finding.fix.replace('DATASET', quote(str(result.dataset)))}")
    reasons: dict[str, list[str]] = {}
    for item in result.not_checked:
        reasons.setdefault(item.reason, []).append(item.check)
    if reasons:
        say("\nNot checked", bold=True)
    for reason, checks in reasons.items():
        say(f"  {some(checks)}: {reason}")
    say(f"\n{verdict(result)}", fg="green" if result.ok else "red", bold=True)
