"""Make a repo's version tag point at a dataset, without ever pointing it at a mix or losing someone's episodes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fr3ds.dataset import layout
from fr3ds.dataset.ownership import is_metadata, lies_inside, owned_files
from fr3ds.dataset.read import Dataset
from fr3ds.episode import LeftOut
from fr3ds.errors import UsageError
from fr3ds.hub.remote import Changes, Content, Moved, Remote, differences
from fr3ds.hub.revision import Revision
from fr3ds.wording import some

# The Hub's documented limits.
FILES_PER_COMMIT, MAX_FILES, MAX_FILE_BYTES = 90, 100_000, 50 * 10**9

_READ_BY_TRAINERS = (layout.MODALITY, "meta/subtasks.parquet")  # published, though the format does not point at them


@dataclass(frozen=True)
class Push:
    """What `push` did or, on a dry run, would do."""

    repo_id: str
    url: str
    dry_run: bool
    private: bool
    tag: str
    commit: str | None  # that the tag points at
    uploaded: list[str]
    deleted: list[str]
    uploaded_bytes: int
    left_out: list[LeftOut]


def dataset_files(dataset: Dataset) -> tuple[dict[str, Path], list[LeftOut]]:
    """By path in the repo: the dataset's own files. Of those that no check has read, none is a link to elsewhere."""
    scores = {path.relative_to(dataset.root).as_posix() for path in dataset.root.glob("scores/[!.]*.parquet")}
    own = owned_files(dataset) - dataset.declaration.get("side_files", {}).keys()
    files = {name: dataset.root / name for name in sorted({*own, *scores, *_READ_BY_TRAINERS, "README.md"})}
    unchecked = {*_READ_BY_TRAINERS, "README.md", layout.DECLARATION, layout.HISTOGRAMS}
    unchecked |= scores
    linked = [name for name in files if name in unchecked and not lies_inside(files[name], dataset.root)]
    files = {name: path for name, path in files.items() if path.is_file() and name not in (*linked, "README.md")}
    if len(files) > MAX_FILES or any(path.stat().st_size > MAX_FILE_BYTES for path in files.values()):
        raise UsageError(
            f"The Hub takes up to {MAX_FILES:,} files of up to {MAX_FILE_BYTES // 10**9} GB each. "
            f"`fr3ds convert {dataset.name} -o NEW` packs the episodes into files of the usual size."
        )
    return files, [LeftOut(name, "a link to a file outside the dataset; copy it in to publish it") for name in linked]


def wanted_state(local: Mapping[str, Content], revisions: Sequence[Revision]) -> dict[str, Content | None]:
    """The local files, and none of those that only the repo's own dataset has. Its latest revision comes last."""
    return dict.fromkeys(_owned(revisions)) | dict(local)


def _owned(revisions: Sequence[Revision]) -> set[str]:
    """An unfinished push leaves files that only the tagged revision still points at."""
    return {name for r in revisions for name in r.owned if r.files[name] == revisions[-1].files.get(name)}


def require_no_clash(local: Mapping[str, Content], revisions: Sequence[Revision]) -> None:
    """Refuse to write over a file that somebody put on the Hub, and that is no part of the dataset there."""
    head, tagged = revisions[-1], revisions[0].files if len(revisions) > 1 else {}
    owned = _owned(revisions)
    clashing = [
        name
        for name in differences(local, head.files)
        if name in head.files
        and name not in owned
        and not (is_metadata(name) and any(revision.dataset for revision in revisions))
        and not (name.startswith(("scores/", *_READ_BY_TRAINERS)) and tagged.get(name) == head.files[name])
    ]
    if clashing:
        raise UsageError(
            f"This push would write over {some(clashing)} in {head.repo_id}, which no dataset there points at, "
            "so nothing was pushed. Choose another repo, or pass --replace."
        )


def publish(remote: Remote, head: str, wanted: Changes, tag: str, message: str, advance: Callable[[int], None]) -> str:
    """Commit what differs from `head`, check the result, and only then move the tag. Returns the commit."""
    changes = differences(wanted, remote.files(head))
    # The metadata goes last, so that an unfinished push still says which episodes the repo held.
    names = sorted(changes, key=lambda name: (name.count("/") < 2, changes[name] is None, name))
    first = len(names) % FILES_PER_COMMIT
    batches = [names[max(0, stop - FILES_PER_COMMIT) : stop] for stop in range(first, len(names) + 1, FILES_PER_COMMIT)]
    for batch in filter(None, batches):
        head = remote.commit({name: changes[name] for name in batch}, head, message)
        advance(sum(content.size for name in batch if (content := changes[name])))
    if remote.commit_of("main") != head:
        raise Moved
    if unlike := differences(wanted, remote.files(head)):
        raise UsageError(
            f"{next(iter(unlike))} on the Hub is not the local file, so the tag was not moved. "
            "If the repo has a .gitignore that covers it, remove that. Then run the same command."
        )
    remote.move_tag(tag, head)
    if remote.commit_of(tag) != head:
        raise Moved
    return head
