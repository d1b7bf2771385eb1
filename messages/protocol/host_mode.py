"""The messages of the host-mode actor. Making one with bad values raises `InvalidInputError`."""

import attrs

from tarry.messages import limits
from tarry.messages.access import OWNER
from tarry.messages.errors import InvalidInputError
from tarry.messages.protocol import Answer
from tarry.messages.status import HostMode


def _check_flag(request: object, field: "attrs.Attribute[bool]", value: object) -> None:
    if not isinstance(value, bool):
        raise InvalidInputError(f"{field.name} must be true or false, not {value!r}")


@attrs.frozen
class Quiesce:
    """Stop turns from starting and writes from landing. The answer waits for live turns."""

    reason: str | None
    timeout_seconds: float
    abandon: bool = attrs.field(validator=_check_flag)
    reply_to: Answer[HostMode]
    by: str = OWNER.name

    def __attrs_post_init__(self) -> None:
        reason, seconds = self.reason or "", self.timeout_seconds
        if not isinstance(reason, str) or len(reason) > limits.REASON_CHARS:
            raise InvalidInputError(
                f"reason must be text of up to {limits.REASON_CHARS} characters"
            )
        if type(seconds) not in (int, float) or not 0 <= seconds <= limits.QUIESCE_SECONDS:
            raise InvalidInputError(f"the timeout must be from 0 to {limits.QUIESCE_SECONDS} s")


@attrs.frozen
class Resume:
    """Serve again. With `force`, do so even if an agent cannot run."""

    force: bool = attrs.field(validator=_check_flag)
    reply_to: Answer[HostMode]


HostModeMessage = Quiesce | Resume
