"""`fr3ds demo`."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from fr3ds.commands.convert import convert
from fr3ds.commands.simulate_chunks import ChunkSimulation, simulate_chunks
from fr3ds.commands.validate import Validation, validate
from fr3ds.errors import require_new_folder
from fr3ds.pipeline.run import Conversion
from fr3ds.progress import progress_bar
from fr3ds.samples.collector import write_collector_file
from fr3ds.samples.teleop import teleoperate

EPISODES, FRAMES = 4, 240
HORIZONS = (15, 10, 5)


@dataclass(frozen=True)
class Demo:
    folder: Path
    logs: Path
    conversions: dict[str, Conversion]  # by action: achieved and command
    validations: dict[str, Validation]
    simulation: ChunkSimulation


def demo(folder: str | Path | None = None, *, progress: bool = False) -> Demo:
    """Make synthetic FR3 logs, convert them with each action, validate both and simulate a policy.

    `folder` must be new or empty. The default is a new temporary folder, which is kept.
    """
    root = require_new_folder(folder or tempfile.mkdtemp(prefix="fr3ds-demo-"))
    with progress_bar("Running the demo", 4, progress) as advance:
        episodes = [teleoperate(FRAMES, seed) for seed in range(EPISODES)]
        logs = write_collector_file(root / "logs" / "pick_demo.hdf5", episodes)
        advance(1)
        conversions = {}
        for action in ("achieved", "command"):
            conversions[action] = convert(logs, root / action, action=action)
            advance(1)
        validations = {action: validate(root / action, expect_action=action) for action in conversions}
        simulation = simulate_chunks(root / "achieved", horizon=HORIZONS)
    return Demo(root, logs, conversions, validations, simulation)
