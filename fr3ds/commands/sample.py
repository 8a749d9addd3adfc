"""`fr3ds sample`."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fr3ds.errors import require_choice, require_new_folder
from fr3ds.samples import grinding, rh20t
from fr3ds.samples.collector import write_collector_file
from fr3ds.samples.pickles import write_pickle_episode
from fr3ds.samples.teleop import teleoperate

GRINDING_EPISODES, GRINDING_S = 8, 60


@dataclass(frozen=True)
class Sample:
    folder: Path
    format: str


def _collector(root: Path, seed: int) -> None:
    write_collector_file(root / "pick_demo.hdf5", [teleoperate(240, seed + n) for n in range(4)])


def _gello(root: Path, seed: int) -> None:
    for n in range(2):
        write_pickle_episode(root / f"0304_10000{n}", teleoperate(150, seed + n, fps=30), seed=n)


def _table(root: Path, seed: int) -> None:
    for n in range(GRINDING_EPISODES):
        grinding.write_table_episode(root / f"run_{n + 1}.csv", GRINDING_S, seed + n)


def _hydraulic(root: Path, seed: int) -> None:
    for n in range(GRINDING_EPISODES):
        grinding.write_hydraulic_episode(root / grinding.episode_name(n), GRINDING_S, seed + n)


def _released(root: Path, seed: int) -> None:
    for n in range(GRINDING_EPISODES):
        grinding.write_released_episode(root, grinding.episode_name(n), GRINDING_S, seed + n)


def _rh20t(root: Path, seed: int) -> None:
    for scene in (1, 2, 6):
        rh20t.write_scene(root / "RH20T_cfg1", task=1 + seed % 9999, scene=scene, small=True)
    texts = {f"task_{1 + seed % 9999:04d}": {"task_description_english": "Wave at the test card"}}
    (root / "task_description.json").write_text(json.dumps(texts))


WRITERS: dict[str, Callable[[Path, int], None]] = {
    "hdf5": _collector,
    "gello": _gello,
    "table": _table,
    "hydraulic": _hydraulic,
    "fdn": _released,
    "rh20t": _rh20t,
}


def sample(source_format: str, output: str | Path, *, seed: int = 0) -> Sample:
    """Write synthetic raw logs in one of the formats that `convert` reads, into a new or empty folder."""
    require_choice("The format", source_format, WRITERS)
    root = require_new_folder(output)
    WRITERS[source_format](root, 100 * abs(seed))
    return Sample(root, source_format)
