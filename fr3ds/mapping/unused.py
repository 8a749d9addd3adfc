"""Account for the `match` patterns of a rig file that fit no episode."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from pathlib import PurePath, PurePosixPath

from fr3ds.errors import UsageError
from fr3ds.mapping.rig import Rig, matches


def unused_patterns(rig: Rig, episodes: Sequence[PurePath]) -> list[str]:
    """One rig file may serve many days, so these are only listed. But a near miss is an error."""
    patterns = list(dict.fromkeys(pattern for rule in rig.episodes for pattern in rule.match))
    unused = [pattern for pattern in patterns if not any(matches(pattern, name) for name in episodes)]
    exact = [pattern for pattern in patterns if "*" not in pattern]
    unclaimed = [name for name in episodes if not any(matches(pattern, name) for pattern in exact)]
    for pattern in unused:
        near = [path for path in unclaimed if _nearly(pattern, path.name)]
        if len(near) == 1:  # of many alike, the pattern is about another folder's
            meant = near[0].name
            raise UsageError(
                f'--rig {rig.file}: match = "{pattern}" fits no episode, but nearly fits {meant}. '
                f'Write match = "{meant}", or remove the entry if it is about another recording.'
            )
    return unused


def _nearly(pattern: str, name: str) -> bool:
    """Alike but for folders, the suffix, separators, leading zeros or a slip in one word. Other numbers mean another run."""
    wanted, found = (_words(text) for text in (pattern, name))
    found = found[: len(wanted)]
    if not wanted or len(found) < len(wanted):
        return False
    unlike = [(a, b) for a, b in zip(wanted, found, strict=True) if a != b]
    return not unlike or (len(unlike) == 1 and _is_slip(*unlike[0]))


def _words(text: str) -> list[str]:
    name = re.sub(r"\.[a-z]\w{0,6}$", "", PurePosixPath(text.replace("\\", "/").lower()).name)
    return [word.lstrip("0") or "0" for word in re.findall(r"[^\W\d_]+|\d+", name)]


def _is_slip(first: str, second: str) -> bool:
    """One letter too many, too few or wrong, or two swapped."""
    longest = max(len(first), len(second))
    shared = sum(block.size for block in SequenceMatcher(None, first, second).get_matching_blocks())
    return first.isalpha() and second.isalpha() and longest >= 3 and longest - shared == 1
