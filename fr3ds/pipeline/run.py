"""A conversion from start to end."""

import hashlib
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fr3ds import __version__
from fr3ds.dataset.info import is_dataset
from fr3ds.dataset.layout import INDEX_COLUMNS
from fr3ds.episode import LeftOut
from fr3ds.errors import DISK_FULL, DataError, UsageError
from fr3ds.pipeline.append import REWRITTEN, Existing
from fr3ds.pipeline.assemble import Contents, assemble, survey
from fr3ds.pipeline.cluster import run_on_ray
from fr3ds.pipeline.destination import check_apart, check_extensible, replaced_files
from fr3ds.pipeline.discover import Found, discover
from fr3ds.pipeline.ledger import Ledger
from fr3ds.pipeline.options import Options
from fr3ds.pipeline.part import Part
from fr3ds.pipeline.plan import Recipe, plan, require_episodes
from fr3ds.pipeline.pool import available_cores, run_all
from fr3ds.pipeline.task import Job, run_jobs
from fr3ds.pipeline.workspace import Workspace
from fr3ds.progress import progress_bar
from fr3ds.source import Converter, ReadOptions, file_stamp
from fr3ds.wording import some

if TYPE_CHECKING:
    from fr3ds.hub.publish import Push

# Rough costs in seconds, only to tell whether starting worker processes pays.
_COST_PER_EPISODE, _COST_PER_FRAME, _COST_PER_PIXEL, _COST_OF_WORKERS = 5e-3, 2e-5, 2e-8, 3.0
_COST_OF_BUNDLE = 0.06


@dataclass(frozen=True)
class Conversion:
    """What `convert` wrote or, on a dry run, would write."""

    output: Path
    dry_run: bool
    episodes: int  # in the whole dataset
    frames: int
    fps: float
    action: str | None  # the convention
    features: dict[str, dict[str, Any]]  # as in info.json
    tasks: list[str]
    sources: list[str]  # of each episode
    notes: list[str]
    left_out: list[LeftOut]  # on purpose: episodes, columns, cameras
    skipped: list[LeftOut]  # bad episodes and files, under `skip_bad`
    resumed: int  # source episodes that an interrupted run had finished
    added: int  # episodes that this run wrote
    already_there: int  # source episodes that `append` found in the dataset
    pushed: "Push | None" = None


@dataclass(frozen=True)
class Appending:
    """What an append needs from the layers above."""

    require_sound: Callable[[Path], None]  # raises unless the dataset can be added to
    reader: Converter  # of the dataset itself, to write it again when an episode has grown


@dataclass(frozen=True)
class Execution:
    """How a conversion runs. None of it changes the dataset."""

    workers: int | None = None
    engine: str = "local"
    overwrite: bool = False
    append: Appending | None = None
    dry_run: bool = False
    progress: bool = False


def run(
    sources: Mapping[Path, str], output: Path, converters: Sequence[Converter], options: Options, how: Execution
) -> Conversion:
    workspace = Workspace(output)
    try:
        check_apart(output, list(sources))
        with ExitStack() as stack:
            if how.dry_run:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fr3ds-")))
            else:
                stack.enter_context(workspace.claimed())
                folder = workspace.parts
            existing, given = None, options.reading
            if how.append and is_dataset(output):
                how.append.require_sound(output)
                check_extensible(output)
                existing = Existing(output)
                options = existing.settle(options)
            else:
                replaced_files(output, how.overwrite)
            ledger = Ledger(options.skip_bad)
            if how.append and not existing:
                ledger.note(f"there was no dataset at {output} to add to, so it is a new one")
            found = discover(sources, converters, options.reading, given, output, ledger)
            check_apart(output, list({item.listing.path for item in found}))
            if existing:
                existing.require_suitable(found)
                found = existing.account_for_marked(found, options, ledger)
            kept, recipe = plan(found, options, ledger)
            recipe = existing.fit(recipe, options.codec) if existing else recipe
            known = existing.save_holdings(folder) if existing else None
            parts, resumed = _convert_episodes(kept, recipe, folder, known, how, ledger)
            contents = survey(parts, recipe, ledger, existing)
            added = len(contents.declaration["episodes"]) - len(existing.origins if existing else ())
            already_there = sum(not part.pieces() for _, part in parts) if existing else 0
            grown = {
                p.completes: (place, part) for place, part in parts for p in part.pieces() if p.completes is not None
            }
            if grown and how.append:
                parts, contents, recipe = _with_grown(parts, grown, contents, recipe, folder, output, how, ledger)
                existing = None
            if not added:
                shutil.rmtree(folder)
            elif not how.dry_run:
                with progress_bar("Assembling", len(parts), how.progress) as advance:
                    assemble(
                        workspace.staged, [p for _, p in parts], contents, recipe, options.sizes, existing, advance
                    )
                workspace.commit(REWRITTEN if existing else replaced_files(output, how.overwrite or bool(grown)))
    except OSError as error:
        if error.errno in DISK_FULL:
            raise UsageError(
                f"No room is left to write {output}. Free some space and run the same command: "
                "the finished episodes are kept."
            ) from error
        raise UsageError(f"Cannot write {output}: {error}. Choose another folder with -o.") from error
    origins = contents.declaration["episodes"]
    return Conversion(
        output=output,
        dry_run=how.dry_run,
        episodes=len(origins),
        frames=contents.frames,
        fps=recipe.fps,
        action=None if recipe.action == "none" else recipe.action,
        features=contents.features,
        tasks=contents.tasks,
        sources=[origin.get("source", "") for origin in origins],
        notes=ledger.notes,
        left_out=ledger.left_out,
        skipped=ledger.skipped,
        resumed=resumed,
        added=added,
        already_there=already_there,
    )


def _with_grown(
    parts: list[tuple[str, Part]],
    grown: Mapping[int, tuple[str, Part]],
    appended: Contents,
    recipe: Recipe,
    folder: Path,
    output: Path,
    how: Execution,
    ledger: Ledger,
) -> tuple[list[tuple[str, Part]], Contents, Recipe]:
    """The whole dataset anew, with each grown log in the place of the episode that was its start."""
    assert how.append
    silent = Ledger(skip_bad=False)
    found = discover({output: output.resolve().name}, [how.append.reader], ReadOptions(), ReadOptions(), output, silent)
    kept, own_recipe = plan(found, Options(), silent)
    old, _ = _convert_episodes(kept, own_recipe, folder, None, how, silent)
    whole = list(dict.fromkeys([*(grown.get(position, pair) for position, pair in enumerate(old)), *parts]))
    recipe = replace(own_recipe, reading=recipe.reading)
    contents = survey(whole, recipe, silent, None)
    if lost := appended.features.keys() - contents.features.keys() - set(INDEX_COLUMNS):
        raise DataError(f"Cannot append: a log has grown, and rewriting {output} would lose {some(lost)}.")
    for position, (place, _) in sorted(grown.items()):
        ledger.note(f"episode {position} was only the start of {place}, and is now all of it")
    return whole, contents, recipe


def _convert_episodes(
    kept: list[Found], recipe: Recipe, folder: Path, known: Path | None, how: Execution, ledger: Ledger
) -> tuple[list[tuple[str, Part]], int]:
    """The finished parts with their places, in order, and how many were finished already."""
    settings = repr((__version__, recipe, known and known.name, recipe.ee.urdf and file_stamp(recipe.ee.urdf)))
    parts = [Part(folder, _part_key(item, settings)) for item in kept]
    unfinished = [(item, part) for item, part in zip(kept, parts, strict=True) if not part.finished()]
    cores = how.workers or available_cores()
    small = how.workers is None and sum(_cost(item, recipe, how) for item, _ in unfinished) < _COST_OF_WORKERS
    workers = 1 if small else max(1, min(cores, len(unfinished)))
    on_ray = how.engine == "ray" and not how.dry_run
    jobs = (Job(item, recipe, part, how.dry_run, 1 if on_ray else cores // workers, known) for item, part in unfinished)
    bundles = _bundles(jobs, how)
    outcomes = run_on_ray(run_jobs, bundles, how.workers, folder) if on_ray else run_all(run_jobs, bundles, workers)
    problems = {}
    total = sum(item.outline.frames for item, _ in unfinished)
    with (
        progress_bar("Converting", total, how.progress) as advance,
        closing(outcomes) as results,
    ):
        for job, problem in (pair for bundle, found in results for pair in zip(bundle, found, strict=True)):
            if problem:
                problems[job.part.key] = problem
                if not ledger.skip_bad:
                    break
            advance(job.found.outline.frames)
    for item, part in unfinished:
        if part.key in problems:
            ledger.reject(item.listing.place, problems[part.key])
    good = [(item, part) for item, part in zip(kept, parts, strict=True) if part.key not in problems]
    require_episodes([item for item, _ in good], ledger)
    return [(item.listing.place, part) for item, part in good], len(kept) - len(unfinished)


def _bundles(jobs: Iterable[Job], how: Execution) -> Iterator[list[Job]]:
    """Short episodes travel together, since handing a job to a worker costs as much as converting one."""
    bundle: list[Job] = []
    cost = 0.0
    for job in jobs:
        bundle.append(job)
        if (cost := cost + _cost(job.found, job.recipe, how)) >= _COST_OF_BUNDLE:
            yield bundle
            bundle, cost = [], 0.0
    yield from [bundle] * bool(bundle)


def _part_key(item: Found, settings: str) -> str:
    """Changes with anything that would change the part, so a stale one is never resumed."""
    identity = (settings, str(item.listing.path.resolve()), item.listing.member, item.source, item.outline.stamp)
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:24]


def _cost(item: Found, recipe: Recipe, how: Execution) -> float:
    images = [] if how.dry_run else [item.outline.cameras[key] for key in recipe.videos]
    pixels = sum(image.height * image.width for image in images)
    return _COST_PER_EPISODE + item.outline.frames * (_COST_PER_FRAME + pixels * _COST_PER_PIXEL)
