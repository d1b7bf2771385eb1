"""Failures under `/v1/`, in the shape that OpenAI's clients read."""

from http import HTTPStatus
from typing import Any

from tarry.http import wire
from tarry.http.parsing import HttpError
from tarry.http.responses import JSON, Response
from tarry.messages.errors import UnknownAgentError
from tarry.messages.text import clean

# Without this header, OpenAI's packages send a request again after a 409 or any 5xx.
_FINAL = b"x-should-retry: false\r\n"
_TYPES = {401: "authentication_error", 403: "permission_error"}


class OpenAiError(Exception):
    """A failure that only this API has. Sending the request again would not mend it."""

    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.param = param


def describe(error: Exception) -> tuple[int, dict[str, Any]]:
    """The status, and the body."""
    message, param = clean(str(error)), None
    if isinstance(error, OpenAiError):
        status, code, param = error.status, error.code, error.param
    elif isinstance(error, HttpError):
        status = error.status
        name = HTTPStatus(status).phrase.lower().replace(" ", "_")
        code = "invalid_api_key" if status == 401 else name
    elif isinstance(error, UnknownAgentError):
        status, code, param = 404, "model_not_found", "model"
    else:
        fields = wire.describe_error(error)
        status, code, message = wire.status_of(error), fields["code"], fields["error"]
    kind = "server_error" if status >= 500 else _TYPES.get(status, "invalid_request_error")
    return status, {"error": {"message": message, "type": kind, "param": param, "code": code}}


def error_response(error: Exception) -> Response:
    status, body = describe(error)
    if isinstance(error, HttpError):
        return Response(status, wire.dumps(body), JSON + error.headers)
    if isinstance(error, OpenAiError) or status == 409:
        return Response(status, wire.dumps(body), JSON + _FINAL)
    return wire.plain_response(body, status)
