"""Open a dataset that is a folder, or a repo id on the Hub."""

import re
from pathlib import Path

from fr3ds.dataset.info import READABLE_VERSIONS
from fr3ds.dataset.read import Dataset
from fr3ds.errors import UsageError
from fr3ds.hub.client import call, status_of

REPO_ID = re.compile(r"[A-Za-z0-9][\w.-]*/\w[\w.-]*", re.ASCII)
_FILE_SUFFIX = re.compile(r"\.(json|hdf5|h5|csv|tsv|txt|mat|npz|parquet)$", re.IGNORECASE)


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
    try:
        return Dataset(call(repo_id, lambda: _download(repo_id, video)), repo_id)
    except UsageError as error:
        raise UsageError(f"There is no folder {repo_id}, so it was looked for on the Hub. {error}") from None


def _download(repo_id: str, video: bool) -> str:
    """lerobot loads the tag of its format's version, not the main branch."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import LocalEntryNotFoundError, RevisionNotFoundError

    patterns = ["README.md", "meta/*", "data/*", *["videos/*"] * video]
    for revision in READABLE_VERSIONS:
        try:
            return snapshot_download(repo_id, repo_type="dataset", revision=revision, allow_patterns=patterns)
        except RevisionNotFoundError:
            continue
        except LocalEntryNotFoundError as error:
            if status_of(error) or "Offline" not in type(error.__cause__).__name__:
                raise
    return snapshot_download(repo_id, repo_type="dataset", allow_patterns=patterns)
