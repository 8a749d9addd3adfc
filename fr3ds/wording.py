"""Small pieces of wording that messages share."""

from collections.abc import Iterable
from itertools import groupby

ACTION_MEANINGS = {
    "command": "the leader's command",
    "achieved": "the next state",
    "recovered": "an estimate of the leader's command",
    "augmented": "the source's, with synthetic teleoperation noise",
    "other": "kept as it is; it is not known to be a position target",
}


def count(number: float, noun: str) -> str:
    return f"{number:,.12g} {noun}{'' if number == 1 else 's'}"


def ranges(numbers: Iterable[int], most: int = 6) -> str:
    """Spell 0, 1, 2, 5 as '0-2, 5', with at most `most` runs."""
    ordered = enumerate(sorted(set(numbers)))
    runs = [[number for _, number in run] for _, run in groupby(ordered, lambda pair: pair[1] - pair[0])]
    return some((f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs), most)


def some(items: Iterable[str], most: int = 4) -> str:
    listed = list(items)
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more
