"""The words of a refused quiesce: what is at stake, and the ways out."""

from tarry.messages.errors import QuiesceBlockedError
from tarry.messages.protocol.flushes import HeldReport
from tarry.messages.status import HostMode

_QUIESCE, _ABANDON, _RESUME = "tarry quiesce", "tarry quiesce --abandon", "tarry resume"
_UNABANDONABLE = (
    "A turn that does not stop when abandoned is listed as unabandonable; its writes wait for "
    "its end and for a serving host."
)


def quiesce_blocked(report: HeldReport, mode: HostMode) -> QuiesceBlockedError:
    count = f"{report.held} write{'s are' if report.held != 1 else ' is'} not on disk"
    if report.cap_bytes is None:
        error = QuiesceBlockedError(
            f"Cannot quiesce: {count} ({report.error}). Mend the disk and quiesce again. Or "
            "quiesce with abandon: live turns are cancelled and the writes stay in memory only, "
            "so resume before any restart.",
            mode,
            (_QUIESCE, _ABANDON, _RESUME),
        )
        error.__cause__ = report.error
        return error
    cause = f"Cannot quiesce: {count}, as a queue is at its cap of {report.cap_bytes} bytes."
    if mode.quiesced:
        return QuiesceBlockedError(
            f"{cause} Resume to let the writes land, then quiesce again. If a turn will not end, "
            "abandon it first, since resuming does not release writes that wait for a live turn. "
            f"{_UNABANDONABLE}",
            mode,
            (_ABANDON, _RESUME, _QUIESCE) if mode.active_turns else (_RESUME, _QUIESCE),
        )
    return QuiesceBlockedError(
        f"{cause} Wait for the writes to land and quiesce again. Or abandon the live turns, "
        f"resume, and then quiesce. {_UNABANDONABLE}",
        mode,
        (_ABANDON, _RESUME, _QUIESCE),
    )
