"""Calls to the Hub: retried while the trouble is passing, and explained when it is not."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from fr3ds.errors import DISK_FULL, Fr3dsError, UsageError

if TYPE_CHECKING:
    from tenacity import RetryCallState

Result = TypeVar("Result")

WAITS_S = (1.0, 2.0, 5.0, 15.0, 45.0, 120.0, 120.0)  # together, a whole window of the Hub's rate limit
CONNECT_ATTEMPTS = 3  # a Hub that cannot be reached at all is not waited for
LOGIN = "Run `hf auth login`, or set HF_TOKEN"


def status_of(error: BaseException | None) -> int | None:
    """The HTTP status behind an error, however the client has wrapped it."""
    while error is not None:
        if (response := getattr(error, "response", None)) is not None:
            return int(response.status_code)
        error = error.__cause__
    return None


def _network_fault(error: BaseException | None) -> str | None:
    """The kind of a transport error, by name, since the client's HTTP library differs between its versions."""
    while error is not None:
        if any(kind.__name__ == "TransportError" for kind in type(error).__mro__):
            return type(error).__name__
        error = error.__cause__
    return None


def call(repo_id: str, request: Callable[[], Result]) -> Result:
    """`request` must be safe to repeat."""
    from huggingface_hub import get_token
    from tenacity import Retrying, stop_after_attempt, wait_chain, wait_fixed

    waits, attempts = wait_chain(*map(wait_fixed, WAITS_S)), stop_after_attempt(len(WAITS_S) + 1)
    try:
        return Retrying(retry=_is_passing, wait=waits, stop=attempts, reraise=True)(request)
    except Exception as error:
        if _is_local(error):
            raise
        token, message = get_token(), _explain(repo_id, status_of(error), error)
        raise UsageError(message.replace(token, "***") if token else message) from None


def _is_local(error: Exception) -> bool:
    return isinstance(error, Fr3dsError) or getattr(error, "errno", None) in DISK_FULL


def _is_passing(attempt: "RetryCallState") -> bool:
    error = attempt.outcome.exception() if attempt.outcome else None
    if not isinstance(error, Exception) or _is_local(error):
        return False
    status, fault = status_of(error), _network_fault(error)
    if fault in ("ConnectError", "ConnectTimeout", "ProxyError"):
        return attempt.attempt_number < CONNECT_ATTEMPTS
    return bool(fault) or status in (408, 429) or (status or 0) >= 500


def _explain(repo_id: str, status: int | None, error: Exception) -> str:
    if status == 403:
        return f"The Hub refuses this for {repo_id}: the token is read-only, or has no access. {LOGIN}, with a write token."
    if status in (401, 404):
        return f"Your token is not valid, or the Hub has no dataset {repo_id} that it can see. {LOGIN}."
    cause = " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
    return f"The Hub did not answer properly for {repo_id}: {cause}. Run the same command again to go on."
