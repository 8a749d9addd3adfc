"""The dataset in one commit of a repo, downloaded only as far as it is looked at."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property, partial
from pathlib import Path

from fr3ds.arrays import Array
from fr3ds.dataset import layout
from fr3ds.dataset.holdings import Images, stored_cameras
from fr3ds.dataset.ownership import is_metadata, is_numbered_data, owned_files
from fr3ds.dataset.read import Dataset, Entry
from fr3ds.errors import DataError
from fr3ds.hub.remote import Remote


class Revision:
    def __init__(self, remote: Remote, commit: str, local: Mapping[str, Path]) -> None:
        """`local` has files on this machine by hash, which need no download."""
        self._remote, self._commit, self._local = remote, commit, local
        self.repo_id, self.files = remote.repo_id, remote.files(commit)

    def file(self, name: str) -> Path:
        return self._local.get(self.files[name]) or self._remote.download(self._commit, name)

    @cached_property
    def dataset(self) -> Dataset | None:
        """With its metadata alone. None if the repo holds no readable dataset."""
        if layout.INFO not in self.files:
            return None
        paths = {name: self._remote.download(self._commit, name) for name in filter(is_metadata, self.files)}
        dataset = Dataset(paths[layout.INFO].parents[1], self.repo_id)
        try:
            return dataset if dataset.info else None
        except DataError:
            return None

    @cached_property
    def owned(self) -> set[str]:
        """What its metadata points at, and the numbered data files, which lerobot reads whether it does or not."""
        for name in self.files.keys() & {layout.MODALITY} if self.dataset else ():
            self._remote.download(self._commit, name)  # to see whether it is as fr3ds wrote it
        pointed_at = owned_files(self.dataset) - {"README.md"} if self.dataset else set()
        return {name for name in self.files if name in pointed_at or is_numbered_data(name)}

    def cameras(self, entry: Entry, accounted: Collection[str]) -> dict[str, Images]:
        """Those of an episode's cameras whose files are not among the `accounted` hashes."""
        assert self.dataset

        def images(name: str, read: Images, ticks: Array) -> Iterable[Array]:
            self._remote.download(self._commit, name)
            return read(ticks)

        cameras: dict[str, Images] = {}
        for key, read in stored_cameras(self.dataset.info, entry).items():
            path = window.path if (window := entry.videos.get(key)) else entry.data
            name = path.relative_to(self.dataset.root).as_posix() if path else ""
            if name in self.files and self.files[name] not in accounted:
                cameras[key] = partial(images, name, read)
        return cameras
