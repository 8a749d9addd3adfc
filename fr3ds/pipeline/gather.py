"""List the episodes, and outline those that are selected. What has to be read for that is kept for the workers."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePath

from fr3ds.episode import Episode
from fr3ds.errors import DataError, UsageError, reading
from fr3ds.log import Log
from fr3ds.mapping.apply import map_log, outline_of
from fr3ds.options import Options
from fr3ds.pipeline.discover import Container
from fr3ds.pipeline.ledger import Ledger
from fr3ds.pipeline.options import Execution, Selection
from fr3ds.pipeline.spool import Spool
from fr3ds.source import Listing, Outcome, Outline, file_stamp
from fr3ds.wording import ranges


@dataclass(frozen=True, slots=True)
class Found:
    """An episode of a source that can be converted."""

    place: str  # for messages
    source: str  # its place, relative to what the user gave
    path: Path
    stamp: str
    outcome: Outcome
    outline: Outline
    load: Callable[[Collection[str]], Episode]  # with these cameras


@dataclass(frozen=True)
class Marked:
    """An episode that its recorder marked as unwanted."""

    place: str
    source: str
    reason: str
    found: Found | None  # on an append, so that it can be looked for in the dataset


@dataclass
class Gathered:
    found: list[Found] = field(default_factory=list)
    marked: list[Marked] = field(default_factory=list)
    names: list[PurePath] = field(default_factory=list)  # of all episodes, for a rig's `match`


def gather(
    containers: Sequence[Container], options: Options, table_fps: float | None, spool: Spool, ledger: Ledger
) -> Gathered:
    """`table_fps` is the rate of a table that has no clock."""
    selection, result = options[Selection], Gathered()
    chosen, dropped = (
        None if selection.episodes is None else set(selection.episodes),
        set(selection.drop_episodes or ()),
    )
    unchosen: list[int] = []
    for container in containers:
        needed = chosen is None or max(chosen, default=0) >= len(result.names)
        for listing in _listings(container, options, ledger, needed):
            number = len(result.names)
            result.names.append(listing.path.absolute() / listing.member)
            if number in dropped or (chosen is not None and number not in chosen):
                unchosen.append(number)
                continue
            suffix = f": {listing.member}" if listing.member else ""
            place = container.repo_ids.get(listing.path, str(listing.path)) + suffix
            source = container.titles[listing.path] + suffix
            prepare = partial(_found, listing, place, source, table_fps, spool)
            if reason := _unwanted(listing, selection.include_failed):
                found = None
                with suppress(DataError):
                    found = prepare() if options[Execution].append else None
                result.marked.append(Marked(place, source, reason, found))
                continue
            try:
                result.found.append(prepare())
            except DataError as error:
                ledger.reject(place, str(error))
    if unknown := {*(chosen or ()), *dropped} - set(range(len(result.names))):
        held = ranges(range(len(result.names))) or "none"
        raise UsageError(f"There is no episode {ranges(unknown)}: the sources hold {held}.")
    if unchosen:
        ledger.leave_out(f"episodes {ranges(unchosen)}", "not selected")
    return result


def _listings(container: Container, options: Options, ledger: Ledger, needed: bool) -> Iterator[Listing]:
    """A container that cannot be listed is bad, unless every selected episode lies before it."""
    first, empty = next(iter(container.titles)), True
    paths = list(container.titles) if container.reader.together else [first]
    try:
        with reading("it"):
            for listing in container.reader.list_episodes(options, *paths):
                empty = False
                yield listing
    except DataError as error:
        (ledger.reject if needed else ledger.leave_out)(str(first), str(error))
    else:
        if empty:
            ledger.leave_out(str(first), "it holds no episodes")


def _unwanted(listing: Listing, include_failed: bool | None) -> str | None:
    """Why the recorder's marks keep an episode out, if they do."""
    if listing.discarded or listing.outcome != "failed":
        return listing.discarded
    kept = listing.keep_if_failed if include_failed is None else include_failed
    return None if kept else "marked failed; --include-failed keeps it"


def _found(listing: Listing, place: str, source: str, table_fps: float | None, spool: Spool) -> Found:
    if listing.read is None:
        raise DataError(listing.problem or "it cannot be read")
    load: Callable[[Collection[str]], Episode]
    with reading("the episode"):
        stamp = listing.stamp() if listing.stamp else file_stamp(listing.path)
        if listing.outline:
            outline, load = listing.outline(), partial(_read, listing.read, table_fps)
        else:
            log = listing.read()
            assert isinstance(log, Log)  # a dataset outlines its own episodes
            episode = map_log(log, table_fps)
            outline, load = outline_of(episode, log), spool.keep(episode)
    return Found(place, source, listing.path, stamp, listing.outcome, outline, load)


def _read(read: Callable[[], Log | Episode], table_fps: float | None, cameras: Collection[str]) -> Episode:
    content = read()
    return map_log(content, table_fps, cameras) if isinstance(content, Log) else content
