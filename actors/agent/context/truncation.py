"""Noticing that a server has silently dropped part of a request, from the tokens that it counted.

The host's usual estimate is on the high side, and far too high for text that repeats itself. So it
only raises the suspicion, and a count that no tokenizer would go below has the last word.
"""

import re
from collections.abc import Sequence

from tarry.actors.agent.context.prompt import PromptEntry, whole_text

_SMALLEST_WINDOW_TOKENS = 1_000  # A server that reports fewer does not report them truly.
_SUSPECT_SHARE = 0.8  # A count below this share of the estimate is looked into.
_MARGIN = 1.15
_LONGEST_TOKEN = re.compile(r"[A-Za-z]{1,12}|\d{1,3}|\w{1,6}|[^\w\s]{4,32}")


class TruncationWatch:
    """Owns the share of the estimate that was last found harmless, so that counts are rare."""

    def __init__(self) -> None:
        self._suspect_share = _SUSPECT_SHARE

    def is_suspect(self, counted: int, estimated: int) -> bool:
        return _SMALLEST_WINDOW_TOKENS <= counted < estimated * self._suspect_share

    def was_truncated(
        self, counted: int, estimated: int, system: str, entries: Sequence[PromptEntry]
    ) -> bool:
        texts = [system, *[f"{each.header} {whole_text(each.message)}" for each in entries]]
        if sum(len(_LONGEST_TOKEN.findall(text)) for text in texts) > counted * _MARGIN:
            return True
        self._suspect_share = 0.95 * counted / estimated
        return False
