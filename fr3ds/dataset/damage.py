"""Say why a dataset's file would not open."""

from pathlib import Path

from fr3ds.errors import DataError, reading


def require_file(path: Path) -> None:
    with reading(str(path)):
        if not path.is_file():
            raise DataError(f"{path} is missing")


def describe_damage(path: Path) -> str:
    with reading(str(path)), path.open("rb") as file:
        head = file.read(32)
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the data (run `git lfs pull`)"
    if head.startswith(b"PAR1"):
        return "has no valid parquet footer (its writer crashed, or a copy was cut short)"
    if head[4:8] == b"ftyp":
        return "is an mp4 with no readable frames (its writer crashed, or a copy was cut short)"
    return "is damaged or of another format" if head else "is empty"
