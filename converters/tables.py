"""Logs in tables: a file per episode, or a folder of streams with their own clocks, such as the hydraulic rig's."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from fr3ds.converters.table_files import SUFFIXES, is_table, read_table
from fr3ds.episode import LeftOut
from fr3ds.errors import DataError
from fr3ds.log import Log
from fr3ds.mapping.columns import choose
from fr3ds.mapping.options import MappingOptions
from fr3ds.mapping.rig import TIME, Rig
from fr3ds.mapping.rig_file import preset
from fr3ds.options import Options
from fr3ds.source import Listing, Reader, file_stamp

MAX_STREAM_FILES = 64


def recognises(options: Options, path: Path) -> bool:
    return _is_folder_of_streams(options[MappingOptions].chosen or Rig(), path) if path.is_dir() else is_table(path)


def recognises_hydraulic(options: Options, path: Path) -> bool:
    """Either of its two own words will do, so that an episode that lacks a file is reported."""
    streams = " ".join(file.name.lower() for file in path.glob("*.[mM][aA][tT]")) if path.is_dir() else ""
    return "diffpressure" in streams or ("jointpos" in streams and "knr_" in streams)


def list_episodes(options: Options, path: Path) -> Iterator[Listing]:
    yield _listing(path, options[MappingOptions].chosen or Rig())


def list_hydraulic(options: Options, path: Path) -> Iterator[Listing]:
    yield _listing(path, options[MappingOptions].chosen or preset("grinding"))


def _listing(path: Path, rig: Rig) -> Listing:
    if rig.ignores(path.name):
        return Listing(path, discarded="the rig file ignores it")
    return Listing(path, read=partial(_read, path, rig), stamp=lambda: file_stamp(*_files(path)))


def _read(path: Path, rig: Rig) -> Log:
    sheets, left_out = [], []
    for file in _files(path):
        named = any(mapped.is_in(file.name) for feature, mapped in rig.features.items() if feature != TIME)
        if path.is_dir() and (rig.ignores(file.name) or (rig.names_files and not named) or not is_table(file)):
            left_out.append(LeftOut(file.name, "not one of the episode's streams"))
        else:
            sheets.append(read_table(file))
    return Log(path.absolute(), sheets, rig, left_out=left_out)


def _files(path: Path) -> list[Path]:
    return sorted(f for f in path.iterdir() if f.is_file() and not f.name.startswith(".")) if path.is_dir() else [path]


def _is_folder_of_streams(rig: Rig, folder: Path) -> bool:
    """Whether several tables each hold other features. Tables that hold the same ones are episodes."""
    files = [file for file in _files(folder) if not rig.ignores(file.name) and is_table(file)]
    if not 2 <= len(files) <= MAX_STREAM_FILES or any(f.suffix in (".h5", ".hdf5") for f in _files(folder)):
        return False
    if any(file.suffix.lower() in SUFFIXES for file in folder.glob("*/*")):
        return False
    seen: list[set[str]] = []
    for file in files:
        try:
            features = set(choose(read_table(file, head_only=True), rig).features) - {TIME}
        except DataError:  # it says so when it is read
            continue
        if any(features & earlier for earlier in seen):
            return False
        if features:
            seen.append(features)
    return len(seen) > 1


HYDRAULIC = Reader("hydraulic", "folder of the hydraulic rig's .mat streams", recognises_hydraulic, list_hydraulic)
READER = Reader("table", "CSV, TSV, Parquet, .mat or .npz table", recognises, list_episodes, rank=1)
