"""Do the annotations that point into the table of tasks point at the right text?"""

from contextlib import suppress

import numpy as np

from fr3ds.dataset import layout
from fr3ds.dataset.info import read_json
from fr3ds.dataset.schema import described_features
from fr3ds.errors import DataError
from fr3ds.schema.features import may_be_reference
from fr3ds.schema.groups import Timing
from fr3ds.validators.findings import Check
from fr3ds.validators.scan import Scan
from fr3ds.validators.series import Series

REFERENCE = Check(
    "annotation-reference",
    "error",
    "An `annotation.*` number is outside the table of tasks, or reads another episode's task. GR00T takes its "
    "instruction from there.",
    "The tasks were probably numbered again without the annotations. Convert the original dataset again.",
)
CHECKS = (REFERENCE,)


def run(scan: Scan) -> None:
    keys = [key for key, feature in described_features(scan.dataset).items() if may_be_reference(key, feature)]
    if not keys:
        return
    try:
        tasks = scan.dataset.tasks
    except DataError:  # the check of the tasks says why
        scan.findings.skip("the table of tasks is unreadable", REFERENCE)
        return
    for key in keys:
        if (series := scan.series(key)) and _is_reference(scan, key, series, tasks):
            numbers = series.values[key][:, 0]
            if (outside := ~np.isin(numbers, list(tasks))).any():
                message = f"{key} is {numbers[outside.argmax()]}, which is not in the table of tasks"
                scan.findings.add(REFERENCE, message, subject=f"{key} outside", frames=series.frames(outside))
            _check_episodes(scan, key, series, tasks)


def _is_reference(scan: Scan, key: str, series: Series, tasks: dict[int, str]) -> bool:
    """The schema takes a column that leaves the table for plain numbers, so here more evidence counts."""
    if scan.schema.timing.get(key) is Timing.REFERENCE:
        return True
    with suppress(DataError):
        declared = read_json(scan.dataset.root, layout.MODALITY).get("annotation")
        if isinstance(declared, dict) and key.removeprefix("annotation.") in declared:
            return True
    lows, highs = series.extremes(series.values[key][:, 0])
    return bool((lows == highs).all() and np.isin(np.unique(lows), list(tasks)).mean() > 0.5)


def _check_episodes(scan: Scan, key: str, series: Series, tasks: dict[int, str]) -> None:
    """Only a whole episode marked with another's instruction counts: "valid", or a subtask, need not be listed."""
    instructions = {tasks.get(number) for number in np.unique(scan.index_column("task_index")).tolist()}
    texts = set(tasks.values())
    listed = {entry.index: entry.tasks for entry in scan.entries}
    lows, highs = series.extremes(series.values[key][:, 0])
    for episode, low, high in zip(series.episodes.tolist(), lows.tolist(), highs.tolist(), strict=True):
        text, own = tasks.get(low), listed.get(episode, ())
        if low == high and text and own and text in instructions and text not in own and texts & set(own):
            message = f"episode {episode} is listed as {own[0]!r} but its {key} reads {text!r}"
            scan.findings.add(REFERENCE, message, subject=key, episodes=[episode])
