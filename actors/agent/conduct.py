"""What the model has said and repeated in a turn, and what the host has told it about that."""

from collections import Counter

from tarry.messages import json, posted
from tarry.messages.history import Message, ToolCall

NOT_POSTED = (
    "What you wrote beside your tool calls has not been posted. If it should be read, say it now "
    "as your answer. If not, answer as you just did."
)
CALL_AS_TEXT = (
    "Your last answer had a tool call written as text, so it did not run and was not posted. Make "
    "the call through the tool-calling interface, or answer without one."
)
REPEATING = (
    "You have made the same call several times, with the same result. Try another way, or answer "
    "with what you have. If it goes on, the turn will be stopped."
)
WRONG_OUTPUT = "Your last answer was not accepted, so answer again. What is wrong with it: "


class Conduct:
    """Follows the stored messages of one turn, so a restart forgets none of this."""

    def __init__(self) -> None:
        self.said: list[str] = []  # These are the texts that came with calls.
        self.told: dict[str, int] = {}  # It counts the host's notices, by their text.
        # The last round of calls has posted where the reply would go, and nobody has asked since.
        self.has_posted = False
        self.wrong_outputs = 0  # So many answers have not fitted the schema of a typed ask.
        self._results: list[tuple[ToolCall, Message]] = []  # These are not counted yet.
        self._repeats: Counter[int] | None = None

    def note_round(self, said: str) -> None:
        self.has_posted = False
        if said:
            self.said.append(said)

    def note_result(self, call: ToolCall, result: Message) -> None:
        self._results.append((call, result))
        if posted.has_posted(call, result):
            self.has_posted, self.said = True, []

    def note_notice(self, text: str) -> None:
        self.told[text] = self.told.get(text, 0) + 1
        self.wrong_outputs += text.startswith(WRONG_OUTPUT)
        if text == NOT_POSTED:  # The model now knows, and may say it again.
            self.said = []

    def note_write(self) -> None:
        """A new message may be a good reason to make a call again."""
        self._results, self._repeats = [], None
        self.has_posted = False
        self.told.pop(REPEATING, None)

    def most_repeats(self) -> int:
        """How often the calls since the last count have had the same arguments and result."""
        repeats, most = self._repeats or Counter(), 0
        for call, result in self._results:
            key = hash((call.name, json.to_sorted_text(call.arguments), result.content))
            if key not in repeats:  # Something new has happened, so the turn is not in a loop.
                repeats, most = Counter(repeats.keys()), 0
            repeats[key] += 1
            most = max(most, repeats[key])
        self._results, self._repeats = [], repeats
        return most
