"""Find the episodes in files and folders."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fr3ds.errors import DataError, UsageError, reading
from fr3ds.pipeline.ledger import Ledger
from fr3ds.rig import BUILT_IN
from fr3ds.rig_matching import unused_patterns
from fr3ds.source import Converter, Listing, Outline, ReadOptions, natural_order


@dataclass(frozen=True, slots=True)
class Found:
    converter: Converter
    listing: Listing
    source: str  # the episode's place, relative to what the user gave
    in_dataset: bool = False  # it is marked as unwanted, but the dataset that is added to has it

    @property
    def outline(self) -> Outline:
        assert self.listing.outline is not None  # the others are turned away by selection
        return self.listing.outline


def discover(
    sources: Mapping[Path, str],
    converters: Sequence[Converter],
    options: ReadOptions,
    given: ReadOptions,
    output: Path,
    ledger: Ledger,
) -> list[Found]:
    """Episodes in the order of `sources`, which has a title for each, and by natural order inside a folder.

    `given` is the part of `options` that the user set.
    """
    groups: dict[object, tuple[Converter, dict[Path, str]]] = {}  # paths that are listed together, with their names
    for source, title in sources.items():
        if not source.exists():
            raise UsageError(f"{source} does not exist.")
        logs = list(_logs(source, converters, options, {output.resolve()}, ledger, named=True))
        if not logs:
            formats = "; ".join(converter.description for converter in converters)
            raise UsageError(f"Found no logs in {source}. fr3ds looked for: {formats}.")
        foremost = min(converter.yields for converter, _ in logs)
        for converter, path in logs:
            if converter.yields > foremost:
                ledger.leave_out(str(path), "it lies among logs of another kind; name it as a source to include it")
            else:
                name = title if path == source else path.relative_to(source).as_posix()
                identity = converter.name if converter.together else path.resolve()
                groups.setdefault(identity, (converter, {}))[1].setdefault(path, name)
    used = {"fps", *(name for converter, _ in groups.values() for name in converter.options)}
    for name in (
        name for name, value in vars(given).items() if name not in used and value != getattr(ReadOptions, name)
    ):
        option = "--rig or --map" if name == "rig" else f"--{name.replace('_', '-')}"
        raise UsageError(f"{option} does not apply to logs of this format. Leave it out.")
    ledger.skip_bad |= all(converter.skips_bad for converter, _ in groups.values())
    found = [item for converter, paths in groups.values() for item in _episodes(converter, paths, options, ledger)]
    if given.rig and given.rig.file not in BUILT_IN:
        names = [item.listing.member or item.listing.path.name for item in found if "rig" in item.converter.options]
        if unused := unused_patterns(given.rig, names):
            ledger.note(f"these `match` entries of the rig file fit no episode here: {', '.join(unused)}")
    return found


def _episodes(converter: Converter, paths: dict[Path, str], options: ReadOptions, ledger: Ledger) -> list[Found]:
    first = next(iter(paths))
    try:
        with reading("it"):
            listings = list(converter.list_episodes(options, *(paths if converter.together else [first])))
    except DataError as error:
        ledger.reject(str(first), str(error))
        return []
    if not listings:
        ledger.leave_out(str(first), "it holds no episodes")
    return [Found(converter, item, paths[item.path] + f": {item.member}" * bool(item.member)) for item in listings]


def _logs(
    path: Path,
    converters: Sequence[Converter],
    options: ReadOptions,
    visited: set[Path],
    ledger: Ledger,
    named: bool = False,
) -> Iterator[tuple[Converter, Path]]:
    if not named and (path.name.startswith((".", "~$")) or path.name == "__MACOSX" or path.resolve() in visited):
        return
    try:
        with reading("it"):
            path.stat()  # a link that leads nowhere
            converter = next((converter for converter in converters if converter.recognises(options, path)), None)
            children = list(path.iterdir()) if converter is None and path.is_dir() else []
    except DataError as error:
        ledger.reject(str(path), str(error))
        return
    if converter:
        yield converter, path
    elif children:
        visited.add(path.resolve())
        for child in sorted(children, key=natural_order):
            yield from _logs(child, converters, options, visited, ledger)
    elif not path.is_dir():
        ledger.leave_out(str(path), "not a log in a known format")
