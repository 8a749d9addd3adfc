"""`fr3ds csp augment`."""

from pathlib import Path

from fr3ds.converters import lerobot
from fr3ds.csp.noise import TeleopNoise
from fr3ds.errors import DataError, require_range
from fr3ds.hub.fetch import open_dataset
from fr3ds.pipeline.options import Options
from fr3ds.pipeline.run import Conversion, Execution, run


def augment(
    dataset: str | Path,
    output: str | Path,
    *,
    noise: str = "small",
    seed: int = 0,
    overwrite: bool = False,
    progress: bool = False,
) -> Conversion:
    """Write the dataset again with seeded teleoperation noise on the arm's action. Its video is copied."""
    require_range("--seed", seed, 0, 2**30)
    options = Options(noise=(TeleopNoise.fit(dataset, noise), seed))
    opened = open_dataset(dataset, video=True)
    how = Execution(overwrite=overwrite, progress=progress)
    try:
        return run({opened.root: opened.title}, Path(output).expanduser(), [lerobot.CONVERTER], options, how)
    except DataError as error:  # its advice is about `convert`
        raise DataError(f"{error}\nThese are options of `fr3ds convert`: repair the dataset with it first.") from error
