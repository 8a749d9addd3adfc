"""`fr3ds csp augment`."""

from pathlib import Path

from fr3ds.commands.convert import toolkit
from fr3ds.csp.noise import TeleopNoise
from fr3ds.dataset.schema import schema_of
from fr3ds.errors import DataError, require_range
from fr3ds.hub.fetch import open_dataset
from fr3ds.options import Options
from fr3ds.pipeline.options import Execution
from fr3ds.pipeline.run import Conversion, run
from fr3ds.schema.groups import Role
from fr3ds.schema.queries import motion_keys_by_role
from fr3ds.steps.noise import NoiseOptions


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
    fitted, opened, kit = TeleopNoise.fit(dataset, noise), open_dataset(dataset, video=True), toolkit()
    keys = tuple(motion_keys_by_role(schema_of(opened))[Role.ACTION])
    own = {NoiseOptions: NoiseOptions(fitted, keys, seed), Execution: Execution(overwrite=overwrite)}
    options = Options({**kit.unchanged.groups, **own})
    try:
        return run({opened.root: opened.title}, Path(output).expanduser(), kit, options, None, progress)
    except DataError as error:  # its advice is about `convert`
        raise DataError(f"{error}\nThese are options of `fr3ds convert`: repair the dataset with it first.") from error
