"""The errors a user can act on. Each message names the place, the cause and the way out."""

import errno
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Fr3dsError(Exception):
    """Base of every error that fr3ds raises on purpose."""

    exit_status = 2


class UsageError(Fr3dsError):
    """The command could not run: a wrong option, a missing path, a full disk."""


class DataError(Fr3dsError):
    """The data is damaged or unfit for the job."""

    exit_status = 1


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turn whatever a parser raises on damaged input into a `DataError` about `what`."""
    try:
        yield
    except Fr3dsError:
        raise
    except Exception as error:
        if getattr(error, "errno", None) in DISK_FULL:
            raise
        cause = f"no entry {error}" if isinstance(error, KeyError) else str(error) or type(error).__name__
        raise DataError(f"cannot read {what}: {cause}") from error


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(
            f"This needs {error.name}. Install the extra `{extra}`: pip install -e '.[{extra}]'"
        ) from error


def require_choice(option: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise UsageError(f"{option} cannot be {value!r}. Choose from: {', '.join(choices)}.")


def require_range(option: str, value: float | None, low: float, high: float) -> None:
    if value is not None and not low <= value <= high:
        raise UsageError(f"{option} must be between {low:.12g} and {high:.12g}, not {value:.12g}.")


def require_new_folder(path: str | Path) -> Path:
    root = Path(path).expanduser()
    if root.exists() and (not root.is_dir() or any(root.iterdir())):
        raise UsageError(f"{root} is not empty. Give a new folder.")
    return root
