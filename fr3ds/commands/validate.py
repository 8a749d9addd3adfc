"""`fr3ds validate`."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fr3ds.dataset.read import Dataset
from fr3ds.errors import DataError, require_choice
from fr3ds.progress import progress_bar
from fr3ds.validators import CATALOGUE, FAMILIES
from fr3ds.validators.action import ActionSummary
from fr3ds.validators.ee_delta import Saturation
from fr3ds.validators.findings import Finding, Findings, NotChecked
from fr3ds.validators.scan import INFO_INVALID, Scan

SEVERITIES = ("error", "warning", "info")


@dataclass(frozen=True)
class Validation:
    ok: bool
    dataset: Path
    episodes: int
    frames: int
    findings: list[Finding]  # worst first
    not_checked: list[NotChecked]
    action: ActionSummary
    ee_saturation: Saturation | None


def validate(
    dataset: str | Path = ".", *, expect_action: str | None = None, strict: bool = False, progress: bool = False
) -> Validation:
    """Check a LeRobot v3.0 or v2.1 dataset. Defects are findings, not exceptions.

    `ok` is False if there is an error or, with `strict`, a warning.
    """
    if expect_action is not None:
        require_choice("--expect-action", expect_action, ("command", "achieved"))
    opened, findings = Dataset(dataset), Findings()
    try:
        scan = Scan(opened, findings, False, expect_action)
    except DataError as error:
        scan = None
        findings.add(INFO_INVALID, str(error))
        findings.skip("meta/info.json is unreadable", *(c for c in CATALOGUE.values() if c is not INFO_INVALID))
    else:
        with progress_bar("Checking", len(FAMILIES), progress) as advance, np.errstate(all="ignore"):
            for family in FAMILIES:
                family.run(scan)
                advance(1)
    found = [
        replace(f, message=f.message.replace(f"{opened.root}{os.sep}", ""), episodes=sorted(set(f.episodes)))
        for f in sorted(findings.found.values(), key=lambda finding: SEVERITIES.index(finding.severity))
    ]
    summary = scan.summary if scan else {}
    return Validation(
        ok=not any(finding.severity in SEVERITIES[: 1 + strict] for finding in found),
        dataset=opened.root,
        episodes=(len(scan.entries) or len(scan.episodes)) if scan else 0,
        frames=scan.row_count if scan else 0,
        findings=found,
        not_checked=list(findings.not_checked.values()),
        action=summary.get("action", ActionSummary()),
        ee_saturation=summary.get("ee_saturation"),
    )
