"""The word by which a model says nothing."""

SILENCE = "NO_REPLY"  # An answer of this ends the turn with nothing said.


def may_be_silence(start: str) -> bool:
    """Whether an answer that begins like this has to be held back, as it may turn out silent."""
    return SILENCE in start or SILENCE.startswith(start.strip(" \n*_`\"'["))
