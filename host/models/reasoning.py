"""Reasoning that a model writes into its answer's text, which must not be posted or streamed."""

import re

from tarry.actors.ports import Attempt

_CLOSERS = {f"<{tag}>": f"</{tag}>" for tag in ("think", "thinking", "thought", "reasoning")}
_CLOSERS["[THINK]"] = "[/THINK]"
_USUAL_CLOSER = "</think>"
# Some prompts open the reasoning themselves. An answer that only mentions the tag does not fit.
_UNOPENED = re.compile(r"(?<![`\"' ])</think>[ \t]*(\r?\n|$)")


def ends_unopened_reasoning(text: str) -> int:
    """Where the answer starts after reasoning that has no opening tag, or 0 if it has none."""
    found = _UNOPENED.search(text) if _USUAL_CLOSER in text else None
    if not found or any(sign in text[: found.start()] for sign in ("<think>", "```")):
        return 0
    return found.end()


def without_reasoning(text: str) -> str:
    """The whole text of an answer, less the reasoning that it starts with."""
    if "<" not in text and "[THINK]" not in text:
        return text
    pieces: list[str] = []
    stream = AnswerStream(Attempt(on_text=pieces.append), starts_in_reasoning=False)
    stream.add(text)
    shown = "".join(pieces) if stream.is_answering else stream.undecided
    return text if shown == text.lstrip() else shown


class AnswerStream:
    """Passes on the pieces of an answer's text. It owns those that may yet turn out to be a tag."""

    def __init__(self, attempt: Attempt, *, starts_in_reasoning: bool) -> None:
        self._attempt = attempt
        self._closer = _USUAL_CLOSER if starts_in_reasoning else None  # It is set in reasoning.
        self._held = ""
        self.is_answering = False

    def add(self, piece: str) -> None:
        if self.is_answering:
            self._attempt(piece)
            return
        text, at = self._held + piece, 0
        while True:
            if self._closer:
                if (end := text.find(self._closer, at)) < 0:
                    self._hold(piece, text[at:][-len(self._closer) :])
                    return
                at, self._closer = end + len(self._closer), None
            while text[at : at + 1].isspace():
                at += 1
            opener = next((each for each in _CLOSERS if text.startswith(each, at)), None)
            if not opener:
                break
            at, self._closer = at + len(opener), _CLOSERS[opener]
        if any(opener.startswith(text[at:]) for opener in _CLOSERS):
            self._hold(piece, text[at:])
        else:
            self.is_answering, self._held = True, ""
            self._attempt(text[at:])

    @property
    def undecided(self) -> str:
        """The text that is held back as it may be the start of a tag."""
        return "" if self._closer else self._held

    def _hold(self, piece: str, held: str) -> None:
        self._attempt.characters += len(piece)
        self._held = held
