"""The client's own errors, and the host's errors as they are rebuilt from JSON."""

from typing import Any

from tarry.messages import errors
from tarry.messages.codec import converter
from tarry.messages.errors import TarryError
from tarry.messages.status import HostMode
from tarry.messages.writes import Receipt


def _resend_advice(write_id: str) -> str:
    return f" The write may be stored, so send it again with the id {write_id!r}."


def name_write(error: TarryError, write_id: str, *, may_be_stored: bool) -> None:
    """Put a write's id on the host's last error, which knows nothing of the earlier attempts."""
    vars(error)["id"] = write_id
    if may_be_stored and repr(write_id) not in str(error):
        error.args = (f"{str(error).rstrip('.')}.{_resend_advice(write_id)}",)


class HostUnreachableError(TarryError):
    """No host answered in time. If `id` is set, the write can be sent again with it."""

    code = "host_unreachable"

    def __init__(
        self, message: str, write_id: str | None = None, *, may_be_stored: bool = True
    ) -> None:
        advice = f" This call did not store the write, whose id is {write_id!r}."
        if write_id and may_be_stored:
            advice = _resend_advice(write_id)
        super().__init__(message + advice if write_id else message)
        self.id = write_id


class OutcomeUnknownError(TarryError):
    """A request that is not safe to repeat got no answer. The host may have carried it out."""

    code = "outcome_unknown"


def closed_error() -> TarryError:
    return TarryError("The client is closed, since its `connect` block has ended.")


_CLASSES: dict[str, type[TarryError]] = {
    cls.code: cls
    for cls in vars(errors).values()
    if isinstance(cls, type) and issubclass(cls, TarryError) and "code" in vars(cls)
} | {"unauthorized": errors.ForbiddenError, "restart_blocked": errors.ModeChangeError}
# A plugin's error has a code of its own, and the status of the class that it comes from.
_BY_STATUS: dict[int, type[TarryError]] = {
    400: errors.InvalidInputError,
    403: errors.ForbiddenError,
    404: errors.NotFoundError,
    409: errors.ConflictError,
    413: errors.TooLargeError,
}


def rebuild_error(answer: dict[str, Any], status: int, write_id: str | None) -> TarryError:
    """The error that `Host` would have raised, with its message and its attributes."""
    message, code = str(answer["error"]), str(answer.get("code"))
    if write_id and message == str(differs := errors.ContentDiffersError(write_id)):
        return differs
    if code == "unauthorized":
        message = "The host refused the token. Give its own token, or a secret in [tokens]."
    cls = _CLASSES.get(code) or _BY_STATUS.get(status, TarryError)
    error = cls.__new__(cls, message)  # Some constructors would compose the message anew.
    attributes = vars(error)
    attributes["code"] = code
    if "receipt" in answer:
        attributes["receipt"] = converter.structure(answer["receipt"], Receipt)
    if "hostMode" in answer:
        attributes["host_mode"] = converter.structure(answer["hostMode"], HostMode)
        attributes["commands"] = tuple(answer.get("commands", ()))
    if "verdicts" in answer:
        attributes["verdicts"] = answer["verdicts"]
    if cls is errors.TooManyWaitersError:
        attributes["id"] = write_id
    return error
