"""A hidden folder beside the output where a conversion works, so that the output appears whole or not at all."""

import fcntl
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from fr3ds.dataset.info import is_dataset
from fr3ds.errors import UsageError

# What a dataset's folder may hold for --overwrite to delete it, by top-level entry.
_DATASET_FILES = {
    "meta": {".json", ".jsonl", ".parquet"},
    "data": {".parquet"},
    "videos": {".mp4"},
    "README.md": {".md"},
}


class Workspace:
    def __init__(self, output: Path) -> None:
        self.output = output.resolve()
        self.folder = self.output.parent / f".{self.output.name}.fr3ds-partial"
        self.parts = self.folder / "parts"
        self.staged = self.folder / "dataset"
        self._replaced = self.folder / "replaced"
        self._committing = self.folder / "committing"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the workspace against other conversions, and tidy up after one that was killed."""
        self.parts.mkdir(parents=True, exist_ok=True)
        lock = os.open(self.folder, os.O_RDONLY)
        try:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UsageError(f"Another fr3ds is writing {self.output}. Wait for it, or stop it.") from None
            try:
                self._recover()
                yield
            finally:
                self._recover()
                with suppress(OSError):  # it stays while it holds finished episodes
                    self.parts.rmdir()
                    self.folder.rmdir()
        finally:
            os.close(lock)

    def commit(self) -> None:
        """Put the staged dataset in the output's place."""
        for path in (*self.staged.rglob("*"), self.staged):
            if path.is_dir() or path.stat().st_nlink == 1:  # the others were there before
                _sync(path)
        self._committing.touch()
        if self.output.exists():
            self.output.rename(self._replaced)
        self.staged.rename(self.output)
        _sync(self.output.parent)

    def _recover(self) -> None:
        if self._committing.exists() and not self.staged.exists():  # the dataset is in place
            shutil.rmtree(self.parts, ignore_errors=True)
            shutil.rmtree(self._replaced, ignore_errors=True)
        elif self._replaced.exists() and not self.output.exists():
            self._replaced.rename(self.output)
        self._committing.unlink(missing_ok=True)
        shutil.rmtree(self.staged, ignore_errors=True)
        self.parts.mkdir(exist_ok=True)


def check_apart(output: Path, sources: Sequence[Path]) -> None:
    """Refuse an output that would change or delete a source."""
    target = output.resolve()
    for source in sources:
        if source.resolve().is_relative_to(target):
            raise UsageError(f"The output {output} holds the source {source}. Choose another folder with -o.")
    if enclosing := next(filter(is_dataset, target.parents), None):
        raise UsageError(f"The output {output} lies inside the dataset {enclosing}. Choose another folder with -o.")
    if target.is_mount() or Path.cwd().is_relative_to(target):
        raise UsageError(f"{output} is in use as a mount point or the current folder. Give -o a folder inside it.")


def check_replaceable(output: Path, overwrite: bool) -> None:
    if not output.exists() or (output.is_dir() and not any(output.iterdir())):
        return
    if not is_dataset(output):
        raise UsageError(f"{output} exists and is not a dataset, so fr3ds will not replace it. Choose another -o.")
    if not overwrite:
        raise UsageError(
            f"{output} already holds a dataset. Pass --append to add to it or --overwrite to replace it, or choose another -o."
        )
    for path in output.rglob("*"):
        top = path.relative_to(output).parts[0]
        clutter = path.name in (".DS_Store", ".gitattributes") or top == ".cache"
        if not path.is_dir() and not clutter and path.suffix not in _DATASET_FILES.get(top, ()):
            raise UsageError(f"{path} is not part of a dataset, and --overwrite would delete it. Move it away first.")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
