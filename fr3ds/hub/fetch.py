"""Open a dataset that is a folder, or a repo id on the Hub."""

import os
import re
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from fr3ds.dataset.info import READABLE_VERSIONS
from fr3ds.dataset.read import Dataset
from fr3ds.errors import UsageError
from fr3ds.hub.client import call

REPO_ID = re.compile(r"[A-Za-z0-9][\w.-]*/\w[\w.-]*", re.ASCII)
_FILE_SUFFIX = re.compile(r"\.(json|hdf5|h5|csv|tsv|txt|mat|npz|parquet)$", re.IGNORECASE)
_REVISIONS = (*READABLE_VERSIONS, "main")  # lerobot loads the tag of its format's version, not the main branch


def is_on_hub(source: str | Path) -> bool:
    """hf:owner/name; or owner/name, unless there is a folder `owner`, which makes it a path."""
    text = str(source)
    plain = REPO_ID.fullmatch(text) and not _FILE_SUFFIX.search(text) and not Path(text).parent.exists()
    return bool(plain) or text.startswith("hf:")


def open_dataset(source: str | Path, video: bool) -> Dataset:
    """A repo is downloaded into the Hub's cache: its videos only if `video`."""
    if not is_on_hub(source):
        return Dataset(source)
    repo_id = re.sub("^hf:(/+datasets/)?", "", str(source))
    patterns = ["README.md", "meta/*", "data/*", *(["videos/*"] if video else [])]
    try:
        return Dataset(_snapshot(repo_id, patterns), repo_id)
    except UsageError as error:
        raise UsageError(f"There is no folder {repo_id}, so it was looked for on the Hub. {error}") from None


def _snapshot(repo_id: str, patterns: list[str]) -> Path:
    from huggingface_hub import constants, try_to_load_from_cache

    if constants.HF_HUB_OFFLINE:
        return _cached(repo_id, patterns)
    try:
        return call(repo_id, lambda: _download(repo_id, patterns))
    except UsageError as error:
        if any(try_to_load_from_cache(repo_id, "meta/info.json", revision=r, repo_type="dataset") for r in _REVISIONS):
            raise UsageError(f"{error} To use the cached copy, which may be old, set HF_HUB_OFFLINE=1.") from None
        raise


def _cached(repo_id: str, patterns: list[str]) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    for revision in _REVISIONS:
        try:
            return Path(
                snapshot_download(
                    repo_id, repo_type="dataset", revision=revision, allow_patterns=patterns, local_files_only=True
                )
            )
        except LocalEntryNotFoundError as error:
            if hasattr(error, "snapshot_path"):  # cached in part; another revision is no substitute
                break
    raise UsageError("HF_HUB_OFFLINE is set, and the cache has no whole copy. Unset it to download the dataset.")


def _download(repo_id: str, patterns: list[str]) -> Path:
    """On any fault `snapshot_download` settles for what is cached, so calls that raise say what it must hold."""
    from huggingface_hub import HfApi

    api = HfApi()
    revision, commit = _current_commit(repo_id)
    names = api.list_repo_files(repo_id, repo_type="dataset", revision=commit)
    root = Path(api.snapshot_download(repo_id, repo_type="dataset", revision=commit, allow_patterns=patterns))
    for name in names:
        if any(fnmatchcase(name, pattern) for pattern in patterns) and not (root / name).is_file():
            api.hf_hub_download(repo_id, name, repo_type="dataset", revision=commit)
    _remember(root, revision)
    return root


def _current_commit(repo_id: str) -> tuple[str, str]:
    """The first revision that the Hub has, and the commit that it is at."""
    from huggingface_hub import HfApi
    from huggingface_hub.errors import RevisionNotFoundError

    for revision in _REVISIONS:
        with suppress(RevisionNotFoundError):
            if commit := HfApi().dataset_info(repo_id, revision=revision).sha:
                return revision, commit
    raise UsageError(f"{repo_id} is empty.")


def _remember(snapshot: Path, revision: str) -> None:
    """Point the cache's `revision` at the snapshot, for offline use. A download by commit does not."""
    ref = snapshot.parents[1] / "refs" / revision
    draft = snapshot.parents[1] / f"ref-{os.getpid()}.tmp"
    with suppress(OSError):  # a read-only cache
        ref.parent.mkdir(exist_ok=True)
        draft.write_text(snapshot.name)
        draft.replace(ref)
