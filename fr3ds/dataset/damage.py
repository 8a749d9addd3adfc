"""Say why a dataset's file would not open."""

from pathlib import Path

from fr3ds.errors import DataError, reading

LFS_HEAD = b"version https://git-lfs"
LFS_POINTER = "is a Git LFS pointer, not the data (run `git lfs pull`)"


def read_metadata(root: Path, name: str) -> bytes:
    with reading(name):
        content = (root / name).read_bytes()
    if content.startswith(LFS_HEAD):
        raise DataError(f"{name} {LFS_POINTER}")
    return content


def require_file(path: Path) -> None:
    with reading(str(path)):
        if not path.is_file():
            raise DataError(f"{path} is missing")


def describe_damage(path: Path) -> str:
    with reading(str(path)), path.open("rb") as file:
        head = file.read(32)
    if head.startswith(LFS_HEAD):
        return LFS_POINTER
    if head.startswith(b"PAR1"):
        return "has no valid parquet footer (its writer crashed, or a copy was cut short)"
    if head[4:8] == b"ftyp":
        return "is an mp4 with no readable frames (its writer crashed, or a copy was cut short)"
    return "is damaged or of another format" if head else "is empty"
