"""What the providers' formats have in common."""

import re
from typing import Any

from tarry.actors.ports import Failure, ModelError
from tarry.messages.errors import InvalidInputError
from tarry.messages.history import ToolCall
from tarry.messages.text import parse_json

GO_ON = "[Go on.]"  # Providers want the last word, and the first, to be the user's.
NO_OUTPUT = "[No output.]"

_NOT_IN_NAME = re.compile(r"[^a-zA-Z0-9_-]")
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
_CONTENT = re.compile(r"flagged|found that support", re.IGNORECASE)


def classify(status: int, detail: str) -> Failure:
    """`status` is 200 for an error in the middle of a stream."""
    if status in (403, 404) and _CONTENT.search(detail):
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
    detail = describe(event)
    status = 400 if "invalid_request_error" in detail else 200
    return ModelError(classify(status, detail), f"the stream reported: {detail}")


def joined(pieces: list[str]) -> str:
    """Servers may split a surrogate pair between two pieces."""
    text = "".join(pieces)
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def replayable_name(name: str) -> str:
    """A model may make up a name that its own provider rejects in a request."""
    return _NOT_IN_NAME.sub("_", name)[:64] or "_"


def parse_call(name: str, arguments: str, *, cut_off: bool = False) -> ToolCall:
    """A call whose arguments are not whole gets a `problem`, so that it never runs."""
    try:
        parsed = parse_json(arguments) if arguments.strip() or cut_off else {}
    except InvalidInputError as error:
        cause = "were cut off at the output limit" if cut_off else f"are incomplete or bad: {error}"
        return ToolCall("", name, {}, f"its arguments {cause}")
    if not isinstance(parsed, dict | None):
        return ToolCall("", name, {}, "its arguments are not a JSON object")
    return ToolCall("", name, parsed or {})


def text_of(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError("not text")
    return value


def count(value: object) -> int:
    """A number of tokens, or 0 for anything that is not one."""
    return value if type(value) is int and 0 < value < 1 << 40 else 0
