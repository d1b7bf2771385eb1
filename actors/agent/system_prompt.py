"""An agent's system prompt, of which some parts may change while the host runs."""

from collections.abc import Sequence
from typing import Protocol

import attrs


class ChangingText(Protocol):
    """A part of a system prompt that may change, such as the text of some files."""

    text: str
    changed_at: float  # The text last changed at this time, or 0 if not since the host started.

    async def refresh(self) -> None:
        """Take in any change, before a model call. It waits only briefly, and raises nothing."""


@attrs.frozen
class PromptFiles:
    """All the parts of one prompt that may change."""

    parts: Sequence[ChangingText]

    @property
    def changed_at(self) -> float:
        return max(part.changed_at for part in self.parts)

    async def refresh(self) -> None:
        for part in self.parts:
            await part.refresh()


class SystemPrompt:
    """Joins the config's prompt, its files and what is added to them."""

    def __init__(self, *parts: str | ChangingText) -> None:
        changing = [part for part in parts if not isinstance(part, str)]
        self.files = PromptFiles(changing) if changing else None
        self._parts = parts
        self._join()

    @property
    def text(self) -> str:
        """The same object for as long as the files stay the same, so others can cache by it."""
        for part, text in self._joined_from:
            if part.text is not text:
                self._join()
                break
        return self._text

    def followed_by(self, text: str) -> "SystemPrompt":
        return SystemPrompt(*self._parts, text)

    def _join(self) -> None:
        self._joined_from = [(part, part.text) for part in (self.files.parts if self.files else ())]
        texts = (part if isinstance(part, str) else part.text for part in self._parts)
        self._text = "\n\n".join(filter(None, texts))
