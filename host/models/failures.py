"""Telling, from a provider's error, what kind of failure it is and so what may cure it."""

import re
from typing import Any

from tarry.actors.ports import Failure, ModelError

_OVERFLOW = re.compile(
    r"context[ _](length|size|window|limit)|(prompt|input) is too long|too many (input )?tokens"
    r"|maximum (prompt length|number of tokens)|request_too_large",
    re.IGNORECASE,
)
# OpenAI answers 429 to a request that is over a whole minute's allowance, and always will be.
_TOO_LARGE = re.compile("request too large", re.IGNORECASE)
_ACCOUNT = re.compile(r"insufficient_quota|credit balance|usage limits|api[ _]key", re.IGNORECASE)
# llama.cpp answers 500 to what its model or chat template cannot take.
_UNSUPPORTED = re.compile(r"not supported|does not support|jinja|must alternate", re.IGNORECASE)
# OpenRouter answers 403 to what it has flagged, and 404 if no provider takes images or tools.
_CONTENT_REFUSED = re.compile(r"flagged|found that support", re.IGNORECASE)


def classify(status: int, detail: str) -> Failure:
    """Sort an error by its HTTP status and its words. One in mid-stream has the status 200."""
    if status in (403, 404) and _CONTENT_REFUSED.search(detail):
        return "rejected"
    if status in (401, 402, 403, 404, 405) or 300 <= status < 400:
        return "auth"
    if status == 413 or (_TOO_LARGE if status == 429 else _OVERFLOW).search(detail):
        return "overflow"
    if status in (400, 429) and _ACCOUNT.search(detail):
        return "auth"
    if status in (400, 415, 422) or (status == 500 and _UNSUPPORTED.search(detail)):
        return "rejected"
    return "transient"


def describe(body: Any) -> str:
    """The words of an error's body, in any of the shapes that servers give it."""
    error = body.get("error", body) if isinstance(body, dict) else body
    if not isinstance(error, dict) or not error.get("message"):
        return str(error)
    code = error.get("code") if isinstance(error.get("code"), str) else error.get("type")
    return f"{error['message']} ({code})" if code else str(error["message"])


def stream_error(event: dict[str, Any]) -> ModelError:
    """Make the error for an event by which a stream reports its own failure."""
    detail = describe(event)
    status = 400 if "invalid_request_error" in detail else 200
    return ModelError(classify(status, detail), f"the stream reported: {detail}")
