"""Keeping the images and PDFs of a request within what providers take.

When one more would pass a limit, markers replace the oldest until half of that limit is free. So
the cached prefix is lost once in ten images, and not with each. What is replaced depends only on
the entries and their order, so a restart arrives at the same request.
"""

from collections.abc import Callable

import attrs

from tarry.actors.agent.context import prompt
from tarry.actors.agent.context.prompt import Attachment, PromptEntry
from tarry.messages.limits import MIB

_MOST_BYTES = 24 * MIB  # This counts base64, and leaves room for text in a request of 32 MB.
_LIMITS: tuple[tuple[Callable[[Attachment], int], int], ...] = (
    (lambda _: 1, prompt.MOST_ATTACHMENTS),
    (lambda attachment: attachment.pages, prompt.MOST_PAGES),
    (lambda attachment: len(attachment.block.data), _MOST_BYTES),
)


class AttachmentLimit:
    """Owns the list of the attachments that one context still shows."""

    def __init__(self) -> None:
        self._shown: list[tuple[int, Attachment]] = []  # Each has the index of its entry.
        self._last_change = 0  # The context had this many entries when it was last changed.
        self._last_answer = 0  # This is the index of the model's last answer at that time.

    def make_room(self, entries: list[PromptEntry]) -> int | None:
        """Call this after appending an entry that has attachments.

        If that passes a limit, it replaces items of `entries`, and returns the tokens saved.
        """
        self._shown += [(len(entries) - 1, each) for each in entries[-1].attachments]
        passed = [(size, most) for size, most in _LIMITS if self._total(size) > most]
        if not passed:
            return None
        fresh = range(self._last_change, len(entries))
        answers = [index for index in fresh if entries[index].message.role == "assistant"]
        self._last_change, self._last_answer = len(entries), max([self._last_answer, *answers])
        hidden = [each for size, most in passed for each in self._take_oldest(size, most)]
        changed: dict[int, PromptEntry] = {}
        for index, attachment in hidden:
            changed[index] = _without(changed.get(index, entries[index]), attachment)
        first = min(changed)
        # A signature holds only after the prefix that it had.
        changed |= {index: _unsigned(entries[index]) for index in answers if index > first}
        saved = sum(entries[index].tokens - entry.tokens for index, entry in changed.items())
        for index, entry in changed.items():
            entries[index] = entry
        return saved

    def _total(self, size: Callable[[Attachment], int]) -> int:
        return sum(size(attachment) for _, attachment in self._shown)

    def _take_oldest(
        self, size: Callable[[Attachment], int], most: int
    ) -> list[tuple[int, Attachment]]:
        """What the model has yet to see goes only if the request could not be sent with it."""
        total, taken, kept = self._total(size), [], []
        for index, attachment in self._shown:
            if size(attachment) and total > (most // 2 if index < self._last_answer else most):
                total -= size(attachment)
                taken.append((index, attachment))
            else:
                kept.append((index, attachment))
        self._shown = kept
        return taken


def _without(entry: PromptEntry, attachment: Attachment) -> PromptEntry:
    content, others = list(entry.message.content), list(entry.attachments)
    marker = prompt.not_shown(attachment.block, prompt.CROWDED_OUT)
    content[content.index(attachment.block)] = marker
    others.remove(attachment)
    return attrs.evolve(
        entry,
        message=attrs.evolve(entry.message, content=tuple(content)),
        tokens=entry.tokens - attachment.tokens + prompt.tokens_of(marker.text),
        attachments=tuple(others),
    )


def _unsigned(entry: PromptEntry) -> PromptEntry:
    message = prompt.without_thinking(entry.message, only_signed=True)
    saved = prompt.weigh(entry.message)[0] - prompt.weigh(message)[0]
    return attrs.evolve(entry, message=message, tokens=entry.tokens - saved)
