"""`fr3ds report`."""

from dataclasses import dataclass, replace
from pathlib import Path
from shlex import quote

from fr3ds.commands.simulate_chunks import ChunkSimulation, simulate_demonstrations
from fr3ds.commands.validate import Validation, run_checks
from fr3ds.errors import Fr3dsError, UsageError
from fr3ds.follower.demonstrations import demonstrations_of
from fr3ds.follower.parameters import FollowerChoice
from fr3ds.hub.fetch import open_dataset
from fr3ds.schema.stated import load_stated_groups
from fr3ds.validators import CATALOGUE
from fr3ds.validators.scan import Scan
from fr3ds.views import episode_views
from fr3ds.views.figure import data_uri
from fr3ds.views.page import is_report, render

SIMULATED_EPISODES, SIMULATED_FRAMES = 40, 10_000
HORIZONS = (15, 10, 5)


@dataclass(frozen=True)
class Report:
    output: Path
    validation: Validation
    simulation: ChunkSimulation | None  # of some episodes, where it applies


def report(
    dataset: str | Path,
    output: str | Path,
    *,
    deep: bool = False,
    rig: str | Path | None = None,
    progress: bool = False,
) -> Report:
    """Write one self-contained HTML page about a dataset. A broken dataset gets a page too."""
    path = Path(output).expanduser()
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"-o {output} must end in .html.")
    if path.exists() and not is_report(path):
        raise UsageError(f"{path} exists and is not a report of fr3ds. Choose another name with -o.")
    stated = load_stated_groups(rig) if rig else ()
    opened = open_dataset(dataset, video=True)
    validation, scan = run_checks(opened, CATALOGUE, None, deep, False, progress, stated)
    simulation, picture, reason = _simulate(scan) if scan else (None, None, "meta/info.json is unreadable.")
    name = opened.title
    page = render(
        name=name,
        quoted_name=quote(name),
        validation=validation,
        info=scan and scan.info,
        table=episode_views.table(scan, validation.findings, validation.action.by_episode) if scan else [],
        episodes=episode_views.closer_looks(scan, validation.findings) if scan else [],
        saturation=episode_views.saturation_plot(scan),
        simulation=simulation,
        simulation_picture=picture,
        no_simulation=reason,
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8", errors="replace")
    return Report(path, validation, simulation)


def _simulate(scan: Scan) -> tuple[ChunkSimulation | None, str | None, str | None]:
    """The simulation and its picture, or why there is none."""
    if scan.motion is None:
        return None, None, "There is no readable state."
    name, motion = scan.dataset.title, scan.motion.sample(SIMULATED_EPISODES)
    try:
        demonstrations = demonstrations_of(name, motion, [], scan.declaration.get("action", {}))
        demonstrations = replace(
            demonstrations, episodes=[episode.start(SIMULATED_FRAMES) for episode in demonstrations.episodes]
        )
        longest = max(len(episode.state) for episode in demonstrations.episodes)
        horizons = [horizon for horizon in HORIZONS if 3 * horizon < longest] or [HORIZONS[-1]]
        with data_uri() as (picture, uri):
            simulation = simulate_demonstrations(
                demonstrations, FollowerChoice(), horizons, picture=picture, name=quote(name)
            )
    except Fr3dsError as error:
        return None, None, str(error)
    return simulation, uri[0], None
