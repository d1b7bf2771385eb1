"""What a model is told of a tool call that gave no result of its own."""

from tarry.messages.history import Message, Text

CHECK = "It may or may not have taken effect; check before you call it again."
CRASHED = f"Outcome unknown: the host stopped while this call ran. {CHECK}"
CRASH_LOOP = (
    "Outcome unknown: the host has stopped several times while this turn's calls ran, and this "
    "call may be the cause. It was not repeated. Do not make it again."
)
WORKER_DIED = f"Outcome unknown: the process that ran this call ended during it. {CHECK}"
INTERRUPTED = f"Outcome unknown: the turn was cancelled during it. {CHECK}"
NOT_RUN = "The call did not run, as the turn was cancelled."
NOT_STARTED = "The call did not run, as the turn was stopped."
STALE = "[This result is not shown, as a part of the history has been removed since. Call again.]"
WITHDRAWN = "The call did not run, as its approval was withdrawn."
HELD = (
    "The call did not run, as a new message came while you were deciding. Read it, and make the "
    "call again if it is still wanted. If you cannot see it yet, end your turn: it comes next."
)


def error_result(call_id: str, text: str) -> Message:
    return Message("tool", (Text(text),), call_id=call_id, is_error=True)
