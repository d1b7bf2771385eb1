"""What the code for each provider's API has to give, and what it is given."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import attrs

from tarry.actors.ports import Attempt, ModelError, ToolSpec
from tarry.messages.history import Block, Message, Text
from tarry.messages.profiles import HOSTED, Profile
from tarry.models import profiles
from tarry.models.reasoning import AnswerStream, ends_unopened_reasoning, without_reasoning


@attrs.frozen(kw_only=True)
class Settings:
    """All that a request holds besides its history."""

    system: str
    tools: Sequence[ToolSpec]
    options: Mapping[str, Any]
    output_tokens: int | None  # This is the limit that the config or the attempt has set.
    default_output_tokens: int  # This is for an API that must be given a limit.
    profile: Profile


class History(Protocol):
    """A history, encoded for one API and one profile. Each message is encoded once."""

    def append(self, message: Message, header: str) -> None: ...

    def body(self, head: bytes) -> bytes:
        """The whole request. `head` ends where the history's first item is to start."""


class Assembler:
    """Builds an answer from the events of one stream. Each API has a subclass."""

    pings_while_thinking = True  # If this is false, a model that is thinking may send nothing.

    def __init__(self, model: str, profile: Profile, attempt: Attempt) -> None:
        self.ended = False  # No event that matters is still to come.
        self.stop_reason: str | None = None
        self.has_unopened_reasoning = False
        self._model = model
        self._may_leak_reasoning = HOSTED not in profile.quirks
        self._attempt = attempt
        self._stream = AnswerStream(
            attempt, starts_in_reasoning=profiles.UNOPENED_REASONING in profile.quirks
        )

    @property
    def may_show_first_text(self) -> bool:
        """Whether a watcher may be waiting for the first piece of the answer's text."""
        return not self._stream.is_answering and self._attempt.on_text is not None

    def feed(self, event: Any) -> None:
        """Take the next event's JSON value, or None for the `[DONE]` that ends a stream."""
        raise NotImplementedError

    def answer(self) -> Message:
        """Return the whole answer. Raises `ModelError` unless it has ended well, or was cut off."""
        raise NotImplementedError

    def broke_off(self) -> ModelError:
        self._attempt.broke_off = self._attempt.characters > 0 and not self.stop_reason
        return ModelError("transient", "the stream ended before the answer did")

    def _text_block(self, text: str) -> Text | None:
        if self._may_leak_reasoning and (start := ends_unopened_reasoning(text)):
            self.has_unopened_reasoning, text = True, text[start:].lstrip()
        text = without_reasoning(text)
        return Text(text) if text.strip() else None

    def _finish(self, blocks: Sequence[Block | None], outcomes: Mapping[str, str]) -> Message:
        """`outcomes` says of each known stop reason whether it is "good", "cut" or "refused"."""
        reason = self.stop_reason
        outcome = outcomes.get(reason.lower()) if reason else "good"
        if outcome == "refused":
            raise ModelError("refused", f"the provider ended the answer with {reason}")
        if outcome is None:
            raise ModelError("transient", f"the answer ended badly, with {str(reason)[:100]}")
        answer = Message(
            "assistant",
            tuple([block for block in blocks if block]),
            usage=self._attempt.usage,
            ending="cut_off" if outcome == "cut" else None,
        )
        if not self._stream.is_answering and answer.text and self._attempt.on_text:
            self._attempt.on_text(answer.text)  # It was held back, or did not come in pieces.
        return answer


@attrs.frozen(kw_only=True)
class ProviderApi:
    """One API: where its requests go, how they are encoded, and how its answers are read."""

    path: str
    # It gives the request's fields. The last is the list that the history continues.
    fields: Callable[[Settings], dict[str, Any]]
    # It is given the model's name, its profile and its options.
    new_history: Callable[[str, Profile, Mapping[str, Any]], History]
    new_assembler: Callable[[str, Profile, Attempt], Assembler]
