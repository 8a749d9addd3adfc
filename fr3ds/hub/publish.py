"""Make a repo's version tag point at a dataset, without ever pointing it at a mix or losing someone's episodes."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fr3ds.dataset import layout
from fr3ds.dataset.identity import declared_origins, stored_fingerprints
from fr3ds.dataset.read import Dataset
from fr3ds.errors import UsageError, reading
from fr3ds.hub.remote import Changes, Content, Moved, Remote, differences
from fr3ds.wording import count, ranges, some

# The Hub's documented limits.
FILES_PER_COMMIT, MAX_FILES, MAX_FILE_BYTES = 90, 100_000, 50 * 10**9

_DATASET_FILE = re.compile(
    r"(data|meta/episodes)/[^/]+/[^/]+\.parquet|videos/.+\.mp4"
    r"|meta/(info|stats|fr3ds|modality)\.json|meta/(episodes|episodes_stats|tasks)\.jsonl"
    r"|meta/(tasks|subtasks|fr3ds_histograms)\.parquet"
)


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


def dataset_files(dataset: Dataset) -> dict[str, Path]:
    """By path in the repo: the format's own files, and only the videos that an episode uses."""
    videos = {window.path for entry in dataset.entries for window in entry.videos.values() if window}
    paths = sorted([*dataset.root.glob("meta/**/*"), *dataset.data_paths(), *videos])
    files = {path.relative_to(dataset.root).as_posix(): path for path in paths}
    files = {name: path for name, path in files.items() if path in videos or _DATASET_FILE.fullmatch(name)}
    if len(files) > MAX_FILES or any(path.stat().st_size > MAX_FILE_BYTES for path in files.values()):
        raise UsageError(
            f"The Hub takes up to {MAX_FILES:,} files of up to {MAX_FILE_BYTES // 10**9} GB each. "
            f"`fr3ds convert {dataset.name} -o NEW` packs the episodes into files of the usual size."
        )
    return files


def wanted_state(local: Mapping[str, Content], remote_files: Mapping[str, str]) -> dict[str, Content | None]:
    """The local files, and none of the dataset files that only the repo has."""
    return {name: None for name in remote_files if _DATASET_FILE.fullmatch(name)} | dict(local)


def require_nothing_lost(remote: Remote, commits: list[str], dataset: Dataset, local: Mapping[str, Content]) -> None:
    """Refuse to replace episodes that the local dataset lacks. Data is downloaded only if the fingerprints differ."""
    hashes = {digest for content in local.values() for digest in content.hashes}
    ours = {origin["fingerprint"] for origin in declared_origins(dataset.declaration, len(dataset.entries)) or ()}
    stored = cache(lambda: {digest for path in dataset.data_paths() for digest in stored_fingerprints(path).values()})
    for commit in dict.fromkeys(commits):
        files = remote.files(commit)
        unlike = [n for n, digest in files.items() if re.fullmatch(r"data/.+\.parquet", n) and digest not in hashes]
        if not unlike or (ours and _declared_within(remote, commit, files, ours)):
            continue
        with reading(f"the data of {remote.repo_id}, to compare it (--replace skips this)"):
            theirs = [item for name in unlike for item in stored_fingerprints(remote.download(commit, name)).items()]
        if lacking := [number for number, digest in theirs if digest not in stored()]:
            raise UsageError(
                f"{remote.repo_id} holds {count(len(lacking), 'episode')} that {dataset.name} lacks ({ranges(lacking)}), "
                f"so nothing was pushed. Add them first: fr3ds convert {remote.repo_id} -o {dataset.name} --append. "
                "Or pass --replace to remove them from the Hub."
            )


def require_nothing_degraded(remote: Remote, commit: str, dataset: Dataset, action: str | None) -> None:
    """Refuse to drop a feature, or to put another action in place of the leader's command."""
    names = [name for name in (layout.INFO, layout.DECLARATION) if name in remote.files(commit)]
    with reading(f"the metadata of {remote.repo_id} (--replace skips this)"):
        theirs = {name: json.loads(remote.download(commit, name).read_bytes()) for name in names}
        lost = [key for key in theirs.get(layout.INFO, {}).get("features", ()) if key not in dataset.info.features]
        commanded = theirs.get(layout.DECLARATION, {}).get("action", {}).get("convention") == "command"
    if lost or (commanded and action != "command"):
        change = f"remove {some(lost)}" if lost else f"replace the leader's command by the action '{action}'"
        raise UsageError(
            f"This push would {change} in {remote.repo_id}, so nothing was pushed. To add your episodes to it, run "
            f"`fr3ds convert {remote.repo_id} -o NEW`, --append yours to NEW, and push that. Or pass --replace."
        )


def _declared_within(remote: Remote, commit: str, files: Mapping[str, str], ours: set[str]) -> bool:
    """Whether the repo was converted from logs that the local dataset holds too, perhaps with other options."""
    if not {layout.INFO, layout.DECLARATION} <= files.keys():
        return False
    with reading(f"the metadata of {remote.repo_id} (--replace skips this)"):
        info, declaration = (
            json.loads(remote.download(commit, n).read_bytes()) for n in (layout.INFO, layout.DECLARATION)
        )
        origins = declared_origins(declaration, info.get("total_episodes"))
    return origins is not None and {origin["fingerprint"] for origin in origins} <= ours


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
