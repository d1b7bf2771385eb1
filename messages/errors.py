"""The errors that users see. Each has the `code` that HTTP and the WebSocket report."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from tarry.messages.history import Reply
    from tarry.messages.status import HostMode
    from tarry.messages.writes import Receipt


class TarryError(Exception):
    """A refusal or a failure whose message is written for a user."""

    code: ClassVar[str] = "failed"


class ConfigError(TarryError):
    """The config is wrong. The message names the key and the cause."""

    code = "bad_config"


class InvalidInputError(TarryError, ValueError):
    """A caller gave a value that the host cannot accept."""

    code = "invalid_input"


class TooLargeError(InvalidInputError):
    """A write or a request is over a size limit."""

    code = "too_large"


class NotFoundError(TarryError, LookupError):
    """The thing that a caller named does not exist."""

    code = "not_found"


class UnknownAgentError(NotFoundError):
    """An address names an agent that is not in the config."""

    code = "unknown_agent"


class ForbiddenError(TarryError):
    """The caller's token lacks a right, or does not reach an address."""

    code = "forbidden"


class ConflictError(TarryError):
    """The thing asked for is at odds with what has happened already."""

    code = "conflict"


class ContentDiffersError(ConflictError):
    """A write came with the id of an earlier one that says something else."""

    def __init__(self, write_id: str) -> None:
        super().__init__(
            f"The id {write_id!r} is that of an earlier write with other content, so this one was "
            "not stored and gets no reply. Send it with a new id."
        )


class InvalidOutputError(TarryError):
    """A typed ask has got no answer of its type. `reply` says how its turn has ended."""

    code = "invalid_output"

    def __init__(self, message: str, reply: "Reply | None" = None) -> None:
        super().__init__(message)
        self.reply = reply


class BootError(TarryError):
    """The data folder is in use, damaged or too new. Nothing in it was changed."""

    code = "boot_failed"


class HostStoppedError(TarryError):
    """The host has stopped or is stopping, so it takes no more requests."""

    code = "host_stopped"


class StoreUnavailableError(TarryError):
    """The store is locked, full, slow or out of reach. Trying again may work."""

    code = "store_unavailable"


class OverloadedError(TarryError):
    """The host is at one of its limits, and has not taken the request. Trying again may work."""

    code = "overloaded"


class StoreRejectedError(TarryError):
    """The store refused a change because of its content, so trying it again cannot work."""

    code = "store_rejected"


class TooManyWaitersError(TarryError):
    """No more callers may wait for a reply. The write `id` is accepted all the same."""

    code = "too_many_waiters"

    def __init__(self, write_id: str, most: int) -> None:
        super().__init__(
            f"The write {write_id!r} is accepted and will get its reply, but {most:,} callers wait "
            "for one already. Ask for its receipt later, or send it again with that id."
        )
        self.id = write_id


class NotDurableError(TarryError):
    """A write is not on disk. `receipt.kept` says whether the host holds it in memory."""

    code = "not_durable"

    def __init__(self, receipt: "Receipt") -> None:
        fate = (
            "It is held in memory; send it again with the same id until it is acknowledged"
            if receipt.kept
            else "It was not kept; send it again"
        )
        super().__init__(f"The write is not on disk: {receipt.problem}. {fate}.")
        self.receipt = receipt


class ModeChangeError(TarryError):
    """A refusal to change the host's mode. `commands` are the ways out, ready to paste."""

    def __init__(self, message: str, host_mode: "HostMode", commands: tuple[str, ...]) -> None:
        super().__init__(message)
        self.host_mode = host_mode
        self.commands = commands


class QuiesceBlockedError(ModeChangeError):
    """The host refused to quiesce."""

    code = "quiesce_blocked"


class ResumeBlockedError(ModeChangeError):
    """The host refused to resume. `verdicts` says why each agent in it cannot run."""

    code = "resume_blocked"

    def __init__(self, host_mode: "HostMode", verdicts: Mapping[str, str]) -> None:
        reasons = " ".join(f"{agent}: {verdict}." for agent, verdict in verdicts.items())
        super().__init__(
            f"Cannot resume. {reasons} Raise context_tokens or shorten the system prompt and "
            "tools, then restart; or resume with force.",
            host_mode,
            ("tarry resume --force",),
        )
        self.verdicts = verdicts
