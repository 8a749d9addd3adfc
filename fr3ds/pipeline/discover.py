"""Find the episodes in files and folders."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fr3ds.dataset.info import is_dataset
from fr3ds.errors import DataError, UsageError, reading
from fr3ds.pipeline.ledger import Ledger
from fr3ds.source import Converter, Listing, Outline


@dataclass(frozen=True, slots=True)
class Found:
    converter: Converter
    listing: Listing
    source: str  # the episode's place, relative to what the user gave

    @property
    def outline(self) -> Outline:
        assert self.listing.outline is not None  # the others are turned away by selection
        return self.listing.outline


def discover(sources: Sequence[Path], converters: Sequence[Converter], output: Path, ledger: Ledger) -> list[Found]:
    """Episodes in the order of `sources`, and by natural order of names inside a folder."""
    found: list[Found] = []
    seen: set[Path] = set()
    for source in sources:
        if not source.exists():
            raise UsageError(f"{source} does not exist.")
        logs = list(_logs(source, converters, {output.resolve()}, ledger, named=True))
        if not logs:
            formats = "; ".join(converter.description for converter in converters)
            raise UsageError(f"Found no logs in {source}. fr3ds looked for: {formats}.")
        datasets_only = all(is_dataset(path) for _, path in logs)
        for converter, path in logs:
            if is_dataset(path) and not datasets_only:  # most likely an earlier conversion of these logs
                ledger.leave_out(str(path), "a dataset among raw logs; name it as a source to include it")
            elif path.resolve() not in seen:
                seen.add(path.resolve())
                name = source.resolve().name if path == source else path.relative_to(source).as_posix()
                found += _episodes(converter, path, name, ledger)
    return found


def _episodes(converter: Converter, path: Path, name: str, ledger: Ledger) -> list[Found]:
    try:
        with reading("it"):
            listings = list(converter.list_episodes(path))
    except DataError as error:
        ledger.reject(str(path), str(error))
        return []
    if not listings:
        ledger.leave_out(str(path), "it holds no episodes")
    return [Found(converter, item, f"{name}: {item.member}" if item.member else name) for item in listings]


def _logs(
    path: Path, converters: Sequence[Converter], visited: set[Path], ledger: Ledger, named: bool = False
) -> Iterator[tuple[Converter, Path]]:
    if not named and (path.name.startswith(".") or path.name == "__MACOSX" or path.resolve() in visited):
        return
    try:
        with reading("it"):
            path.stat()  # a link that leads nowhere
            converter = next((converter for converter in converters if converter.recognises(path)), None)
            children = list(path.iterdir()) if converter is None and path.is_dir() else []
    except DataError as error:
        ledger.reject(str(path), str(error))
        return
    if converter:
        yield converter, path
    elif children:
        visited.add(path.resolve())
        for child in sorted(children, key=_natural_order):
            yield from _logs(child, converters, visited, ledger)
    elif not path.is_dir():
        ledger.leave_out(str(path), "not a log in a known format")


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    parts = re.split(r"([0-9]+)", path.name.casefold())
    return [int(part) if position % 2 else part for position, part in enumerate(parts)], path.name
