"""Make each finding's fix one that runs as printed, given all else that is wrong with the dataset."""

import re
from collections.abc import Sequence

from fr3ds.dataset.damage import LFS_POINTER
from fr3ds.validators.columns import NON_FINITE
from fr3ds.validators.findings import Finding
from fr3ds.validators.scan import Scan
from fr3ds.wording import ranges

DROPPING, SKIP_BAD = "--drop-episodes ...", "--skip-bad"
MAX_RANGES = 100  # of episodes that a fix spells out
_CONVERT = re.compile("`(fr3ds convert DATASET [^`]*)`")


def complete_fixes(reported: Sequence[Finding], found: Sequence[Finding], scan: Scan | None) -> None:
    """`found` has also the findings that --select or --ignore hide."""
    blocking = [finding for finding in found if _stops_conversion(finding)]
    for finding in reported:
        fix = _with_episodes(finding, len(scan.entries) if scan else 0)
        dropped = set(finding.episodes) if DROPPING in finding.fix else set()
        if scan and scan.camera_option:
            fix = _with_option(fix, scan.camera_option)
        if any(not other.episodes or not dropped.issuperset(other.episodes) for other in blocking):
            fix = _with_option(fix, SKIP_BAD)
        if LFS_POINTER in finding.message and not finding.episodes:
            fix = "Run `git lfs pull` in the dataset's folder, or download it again."
        finding.fix = fix


def _stops_conversion(finding: Finding) -> bool:
    return finding.check == NON_FINITE.name or (finding.severity == "error" and SKIP_BAD in finding.fix)


def _with_option(fix: str, option: str) -> str:
    return _CONVERT.sub(lambda command: command[0] if option in command[1] else f"`{command[1]} {option}`", fix)


def _with_episodes(finding: Finding, episodes: int) -> str:
    """The fix, with the episodes to drop filled in."""
    if DROPPING not in finding.fix or not finding.episodes:
        return finding.fix
    if len(finding.episodes) == episodes:
        return "Every episode has this, so look for its cause in the recorder or the converter."
    numbers = ranges(finding.episodes, MAX_RANGES).replace(", ", ",")
    return finding.fix if "more" in numbers else finding.fix.replace(DROPPING, f"--drop-episodes {numbers}")
