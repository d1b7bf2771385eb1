"""The one shape that every retry has: exponential, capped, and on trio's clock."""

from collections.abc import Awaitable, Callable
from typing import Any

import tenacity
import trio


def retrying(
    *errors: type[Exception],
    first_seconds: float = 0.1,
    most_seconds: float = 30.0,
    attempts: int | None = None,
    sleep: Callable[[float], Awaitable[None]] = trio.sleep,
    **options: Any,
) -> tenacity.AsyncRetrying:
    """Retry on `errors`, for no less than an error's `retry_after_seconds` if it has that."""
    backoff = tenacity.wait_exponential(multiplier=first_seconds, max=most_seconds)

    def wait(state: tenacity.RetryCallState) -> float:
        error = state.outcome.exception() if state.outcome else None
        return max(backoff(state), getattr(error, "retry_after_seconds", None) or 0.0)

    options.setdefault("retry", tenacity.retry_if_exception_type(errors))
    options.setdefault("wait", wait)
    stop = tenacity.stop_after_attempt(attempts) if attempts else tenacity.stop_never
    return tenacity.AsyncRetrying(sleep=sleep, stop=stop, reraise=True, **options)


def backoff_seconds(failures: int, first_seconds: float, most_seconds: float) -> float:
    """The wait after so many failures in a row, for a caller that counts them itself."""
    state = tenacity.RetryCallState(tenacity.Retrying(), None, (), {})
    state.attempt_number = failures
    return tenacity.wait_exponential(multiplier=first_seconds, max=most_seconds)(state)
