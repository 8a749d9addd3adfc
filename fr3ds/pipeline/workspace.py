"""A hidden folder beside the output where a conversion works, so that the output appears whole or not at all.

Deleting that folder loses only work: a dataset that is being replaced waits outside it, as `NAME.fr3ds-previous`.
"""

import fcntl
import json
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fr3ds.dataset.info import is_dataset
from fr3ds.dataset.layout import PREVIOUS_SUFFIX
from fr3ds.dataset.ownership import files_in, owned_files
from fr3ds.dataset.read import Dataset
from fr3ds.errors import UsageError
from fr3ds.pipeline.destination import refuse_clash


class Workspace:
    def __init__(self, output: Path) -> None:
        self.output = output.resolve()
        self.folder = self.output.parent / f".{self.output.name}.fr3ds-partial"
        self.parts = self.folder / "parts"
        self.staged = self.folder / "dataset"  # only what this run writes, until `commit`
        self._previous = self.output.with_name(self.output.name + PREVIOUS_SUFFIX)
        self._placed = self.folder / "placed.json"  # marks a commit; lists what it has put into linked folders
        self._trash = self.folder / "trash"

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

    def commit(self, superseded: Collection[str]) -> None:
        """Put the staged files in the output's place, beside every file there that is not `superseded`."""
        for path in self.staged.rglob("*"):
            _sync(path)
        if self.output.exists():
            linked: dict[Path, Path] = {}
            self._carry_over(self.output, self.staged, superseded, linked)
            self._fill_linked_folders(linked)
            self.output.rename(self._previous)
        _sync(self.staged)
        self.staged.rename(self.output)
        _sync(self.output.parent)
        if self._previous.exists():
            self._retire_previous()
        _remove(self.parts)

    def _carry_over(self, old: Path, new: Path, superseded: Collection[str], linked: dict[Path, Path]) -> None:
        """Give `new` what stays of `old`. `linked` collects the staged folders that belong behind a link."""
        new.mkdir(exist_ok=True)
        children = list(old.iterdir())
        for source in children:
            name, target = source.relative_to(self.output).as_posix(), new / source.name
            if name in superseded:
                continue
            if source.is_dir() and source.is_symlink() and target.is_dir():
                linked[target] = source
            elif source.is_dir() and not source.is_symlink() and not target.is_file():
                self._carry_over(source, target, superseded, linked)
            elif not target.exists():
                _link_or_copy(source, target)
            elif not (source.is_file() and target.is_file() and source.read_bytes() == target.read_bytes()):
                refuse_clash(source)
        if children and not any(new.iterdir()):
            new.rmdir()
        else:
            shutil.copymode(old, new)

    def _fill_linked_folders(self, linked: dict[Path, Path]) -> None:
        """A linked folder may lie on another disk, so its new files go ahead, on record in case of a kill."""
        moves = {
            path: link.resolve() / path.relative_to(staged)
            for staged, link in linked.items()
            for path in files_in(staged)
        }
        for target in filter(os.path.lexists, moves.values()):
            refuse_clash(target)
        waiting = {target: target.with_name(f".{target.name}.fr3ds-partial") for target in moves.values()}
        self._placed.with_suffix(".tmp").write_text(json.dumps([str(path) for path in (*waiting, *waiting.values())]))
        self._placed.with_suffix(".tmp").replace(self._placed)
        for source, target in moves.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(source, waiting[target])
            _sync(waiting[target])
        for staged, link in linked.items():
            _remove(staged)
            staged.symlink_to(link.readlink())
        for target, path in waiting.items():
            path.rename(target)

    def _retire_previous(self) -> None:
        """Rescue what was saved into the old folder up to the last moment, then delete the rest of it."""
        old, new = (owned_files(Dataset(root)) if is_dataset(root) else set() for root in (self._previous, self.output))
        for path in files_in(self._previous):
            name = path.relative_to(self._previous).as_posix()
            target = self.output / name
            if name in old or path.is_symlink():
                continue
            if name in new and not (target.is_file() and target.read_bytes() == path.read_bytes()):
                target = target.with_name(f"{target.name}.yours")
            if not os.path.lexists(target) or target.lstat().st_mtime_ns < path.stat().st_mtime_ns:
                target.parent.mkdir(parents=True, exist_ok=True)
                path.replace(target)
        self._previous.rename(self._trash)
        _remove(self._trash)

    def _recover(self) -> None:
        _remove(self._trash)
        for stranded in (self._previous, self.folder / "replaced"):  # the second is where 0.1 kept it
            if stranded.exists() and not self.output.exists():
                stranded.rename(self.output)
        if self._previous.exists() and (self.staged.exists() or not self._placed.exists()):
            raise UsageError(
                f"An interrupted run left the earlier dataset in {self._previous}, and fr3ds cannot tell whether "
                f"{self.output} holds all of it. Give it another name, and run the same command."
            )
        if self._previous.exists():
            self._retire_previous()
        if self._placed.exists() and self.staged.exists():
            for name in json.loads(self._placed.read_text()):
                Path(name).unlink(missing_ok=True)
        self._placed.unlink(missing_ok=True)
        _remove(self.staged)
        self.parts.mkdir(exist_ok=True)


def _link_or_copy(source: Path, target: Path) -> None:
    """A symbolic link stays one."""
    with suppress(FileNotFoundError):  # its owner has just deleted it
        try:
            os.link(source, target, follow_symlinks=False)
        except OSError:
            shutil.copy2(source, target, follow_symlinks=False)


def _remove(tree: Path) -> None:
    """Even if some of its folders are read-only."""
    for folder, _, _ in os.walk(tree):
        with suppress(OSError):
            Path(folder).chmod(0o700)
    shutil.rmtree(tree, ignore_errors=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
