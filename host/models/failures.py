"""Telling, from a provider's error, what kind of failure it is and so what may cure it."""

import math
import re
from collections.abc import Mapping
from typing import Any

from tarry.actors.ports import Failure, ModelError
from tarry.posting import parse_retry_after

DETAIL_CHARS = 4_000  # No more of an error's words is looked at.

_OVERFLOW = re.compile(
    r"context[ _](length|size|window|limit)|(prompt|input) is too long|too many (input )?tokens"
    r"|maximum (prompt length|number of tokens)|request_too_large",
    re.IGNORECASE,
)
# Groq names the context window when it is only the limit on output that is too high.
_OUTPUT_LIMIT = re.compile(r"max_\w*tokens`? must be less than or equal")
# OpenAI answers 429 to a request that is over a whole minute's allowance, and always will be.
_TOO_LARGE = re.compile("request too large", re.IGNORECASE)
_ACCOUNT = re.compile(
    r"insufficient[_ ](quota|balance|credits)|credit[_ ]balance|usage limits|api[ _]key"
    r"|spend(ing)?[_ ]limit|billing_(hard_limit|not_active|error)",
    re.IGNORECASE,
)
_RATE_LIMIT = re.compile(r"rate[_ ]?limit|too[_ ]many[_ ]requests", re.IGNORECASE)
# These codes say that a filter will not let the model answer.
_FILTERED = re.compile(
    r"\((content_filter|bio_policy|cyber_policy|misalignment_policy_violation)\b"
)
_INVALID = re.compile(r"invalid_(request_error|prompt|\w*image)|image_\w+\)|BadRequest")
# llama.cpp answers 500 to what its model or chat template cannot take, and vLLM 501 to a PDF.
_UNSUPPORTED = re.compile(
    r"not supported|does not support|jinja|must alternate|unknown part type", re.IGNORECASE
)
# OpenRouter answers 403 to what it has flagged, and 404 if no provider takes images or tools.
# OpenAI answers 404 to an item that it has not stored, and to a model that needs its other API.
_CONTENT_REFUSED = re.compile(
    r"flagged|found that support|not persisted|v1/responses endpoint|in v1/responses", re.IGNORECASE
)


def classify(status: int, detail: str) -> Failure:
    """Sort an error by its HTTP status and its words. One in mid-stream has the status 200."""
    if _FILTERED.search(detail):
        return "refused"
    if status in (403, 404) and _CONTENT_REFUSED.search(detail):
        return "rejected"
    if status in (401, 402, 403, 404, 405) or 300 <= status < 400:
        return "auth"
    if status == 400 and _OUTPUT_LIMIT.search(detail):
        return "rejected"
    if status == 413 or (_TOO_LARGE if status == 429 else _OVERFLOW).search(detail):
        return "overflow"
    if status in (200, 400, 429) and _ACCOUNT.search(detail):
        return "auth"
    if status in (400, 415, 422) or (status in (500, 501) and _UNSUPPORTED.search(detail)):
        return "rejected"
    return "transient"


def describe(body: Any) -> str:
    """The words of an error's body, in any of the shapes that servers give it."""
    body = body[0] if isinstance(body, list) and body else body  # Gemini's is in a list.
    error = body.get("error", body) if isinstance(body, dict) else body
    if isinstance(error, dict) and (problems := _validation_problems(error)):
        return problems
    if not isinstance(error, dict) or not error.get("message"):
        return str(error)
    code = error.get("code") if isinstance(error.get("code"), str) else error.get("type")
    words = f"{error['message']} ({code})" if code else str(error["message"])
    metadata = error.get("metadata")  # OpenRouter keeps the provider's own words here.
    if isinstance(metadata, dict) and (cause := metadata.get("raw")):
        words += f": {cause}"
    param = error.get("param")
    return f"{words} [{param}]" if isinstance(param, str) and param not in words else words


def _validation_problems(error: dict[str, Any]) -> str:
    """The places and faults that a validator lists, as Mistral's does.

    Each also quotes the input. That is left out, so that a user's words reach no alert, and are not
    taken for the server's.
    """
    table = error["message"] if isinstance(error.get("message"), dict) else error
    listed = table.get("detail")
    return "; ".join(
        f"{'.'.join(map(str, each['loc']))}: {each.get('msg')}"
        for each in (listed if isinstance(listed, list) else ())
        if isinstance(each, dict) and isinstance(each.get("loc"), list)
    )


def stream_error(event: dict[str, Any]) -> ModelError:
    """Make the error for an event by which a stream reports its own failure."""
    detail = describe(event)
    detail, error = detail[:DETAIL_CHARS], event.get("error")
    status = error.get("code") if isinstance(error, dict) else None  # Gateways give the status.
    if type(status) is not int or not 400 <= status < 600:
        status = 400 if _INVALID.search(detail) else 200
    kind = classify(status, detail)
    is_rate_limit = kind == "transient" and (status == 429 or bool(_RATE_LIMIT.search(detail)))
    return ModelError(kind, f"the stream reported: {detail}", is_rate_limit=is_rate_limit)


def http_error(status: int, detail: str, headers: Mapping[str, str]) -> ModelError:
    """Make the error for a response that is not a success. The headers' names are in lower case.

    A 429 for a spent quota or too large a request is no rate limit, as waiting does not cure it.
    """
    kind = classify(status, detail)
    return ModelError(
        kind,
        f"HTTP {status}: {detail}",
        retry_after_seconds=_asked_wait(headers),
        is_rate_limit=status == 429 and kind == "transient",
    )


def _asked_wait(headers: Mapping[str, str]) -> float | None:
    """The seconds to wait. OpenAI and Azure also give them, more exactly, in `retry-after-ms`."""
    try:
        seconds = float(headers.get("retry-after-ms", "")) / 1_000
    except ValueError:
        seconds = math.nan
    return parse_retry_after(
        str(seconds) if 0 <= seconds < math.inf else headers.get("retry-after")
    )
