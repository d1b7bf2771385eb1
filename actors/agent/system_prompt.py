"""An agent's system prompt, of which a part may change while the host runs."""

from typing import Protocol

import attrs


class PromptFiles(Protocol):
    """The files whose text is a part of a system prompt."""

    text: str
    changed_at: float  # The text last changed at this time, or 0 if not since the host started.

    async def refresh(self) -> None:
        """Take in any change of the files. It waits only briefly, and raises nothing."""


@attrs.define(eq=False)
class SystemPrompt:
    """Joins the config's prompt, its files and what is added to them."""

    _start: str
    files: PromptFiles | None = None
    _additions: tuple[str, ...] = ()
    _joined: tuple[str, str] | None = attrs.field(default=None, init=False)

    @property
    def text(self) -> str:
        """The same object for as long as the files stay the same, so others can cache by it."""
        of_files = self.files.text if self.files else ""
        if not self._joined or self._joined[0] is not of_files:
            parts = filter(None, (self._start, of_files, *self._additions))
            self._joined = of_files, "\n\n".join(parts)
        return self._joined[1]

    def followed_by(self, text: str) -> "SystemPrompt":
        return SystemPrompt(self._start, self.files, (*self._additions, text))
