"""The part of an address's history that goes into requests, kept up to date as turns go by."""

from collections.abc import Iterable, Sequence

import attrs

from tarry.actors.agent.context import masks
from tarry.actors.agent.context.attachments import AttachmentLimit
from tarry.actors.agent.context.prompt import Presenter, PromptEntry
from tarry.actors.agent.definition import AgentDefinition
from tarry.actors.agent.turn_log import TurnLog
from tarry.actors.ports import Conversation, Model, ToolSpec
from tarry.messages import results
from tarry.messages.history import RECALL_TOOLS, Entry, Hidden, Message, Text, View
from tarry.store import reads

FULL_SHARE = 0.9  # A context that takes more of its budget than this is compacted.
_PAGE = 256
# When more entries have come than fit, the oldest are loaded to be summarized, up to the first of
# these shares of the budget, and the newest to be shown, up to the second. The rest is the `gap`.
_OLDEST_SHARE = 1.5
_NEWEST_SHARE = 0.5
_MOST_DENSITY = 3.0
_GO_ON = "It is your turn."
_HIDDEN = "A part of the conversation has been removed here."
_BY_A_PERSON = "A person wrote the next reply, and sent it in your place."


def start_conversation(model: Model, entries: Iterable[PromptEntry]) -> Conversation:
    conversation = model.start()
    for prompt_entry in entries:
        conversation.append(prompt_entry.message, prompt_entry.header)
    return conversation


class ContextWindow:
    """Owns the entries that the model is shown, and their encoded form for each model.

    A change of the view or of the budget needs a new one. It holds up to about twice its budget.
    """

    def __init__(self, agent: AgentDefinition, view: View, density: float = 1.0) -> None:
        self.view = view
        self.history_budget = agent.budget.history_tokens_for(view)
        self.entries: list[PromptEntry] = []  # The summary comes first, if there is one.
        self.tokens = 0
        self.fixed_tokens = agent.budget.fixed_tokens  # Each `catch_up` looks at this again.
        self.density = density  # The provider counts this many tokens for each of the host's.
        self.gap: range | None = None  # These entries were not loaded, so a compaction is due.
        self.resumes_at = 0  # This is the index of the first entry after the gap.
        self.through = view.floor
        self._marks = [mark for mark in view.hidden if mark.head > view.floor]
        self._recalls: set[str] = set()  # These calls of the last round read the history.
        self._agent = agent
        self._presenter = Presenter(
            view, self.history_budget, agent.config, hides=view.floor > view.reset
        )
        self._attachments = AttachmentLimit()
        self._conversations: dict[Model, Conversation] = {}

    @property
    def request_tokens(self) -> int:
        return int((self.fixed_tokens + self.tokens) * self.density)

    @property
    def usable_budget(self) -> float:
        """The budget, less what the provider has been counting on top of the host's estimates."""
        fixed = self.fixed_tokens
        return max(
            (fixed + self.history_budget) / self.density - fixed,
            self.history_budget / _MOST_DENSITY,
        )

    @property
    def is_full(self) -> bool:
        return self.gap is not None or self.tokens > self.usable_budget * FULL_SHARE

    @property
    def tools(self) -> tuple[ToolSpec, ...]:
        return self._agent.toolbox.offered(history_is_hidden=self._presenter.hides)

    def shown_to(self, model: str | None) -> Sequence[PromptEntry]:
        """The entries as one model gets them. With None, all that any model rejects is hidden."""
        return masks.shown_to(model, self.entries, self.view)

    def conversation(self, model: Model) -> Conversation:
        if model not in self._conversations:
            self._conversations[model] = start_conversation(model, self.shown_to(model.name))
        return self._conversations[model]

    def take(self, fresh: list[Entry]) -> bool:
        """Add a turn's new entries. False if earlier ones have to be read first."""
        if fresh and fresh[0].seq > self.through + 1:
            return False
        for entry in fresh:
            if entry.seq > self.through:
                self._add(entry)
        return True

    async def catch_up(self, log: TurnLog, fresh: list[Entry]) -> None:
        self.fixed_tokens = self._agent.budget.fixed_tokens
        address, summary = log.live.address, self.view.summary
        if summary and not self.entries:
            (entry,) = await log.read(reads.history, address, summary - 1, summary)
            self._hold(self._presenter.show(entry))
        unseen = fresh[0].seq - 1 if fresh else log.head
        while self.through < unseen and self.tokens <= self.history_budget * _OLDEST_SHARE:
            page = await log.read(reads.history, address, self.through, unseen, _PAGE)
            for entry in page:
                if self.tokens <= self.history_budget * _OLDEST_SHARE:
                    self._add(entry)
            self.through = self.through if page else unseen
        if self.through < unseen:
            await self._skip_to_newest(log)
        self.take(fresh)
        if not self.entries or self._ends_with_answer():  # A nudge asks with no new entry.
            self._hold_notice(self.through + 1, _GO_ON)

    async def _skip_to_newest(self, log: TurnLog) -> None:
        address, after, through = log.live.address, self.through, log.head
        presenter = Presenter(self.view, self.history_budget, self._agent.config)
        newest: list[Entry] = []
        tokens = 0
        while through > after and tokens < self.history_budget * _NEWEST_SHARE:
            page = await log.read(reads.history, address, after, through, _PAGE, newest=True)
            through = through if page else after
            while page and tokens < self.history_budget * _NEWEST_SHARE:
                newest.append(entry := page.pop())
                mark = self._mark_over(entry)
                tokens += 0 if mark else presenter.show(entry).tokens
                through = entry.seq - 1
                if mark and not mark.is_undo:  # The stretch may be long, so it is skipped whole.
                    through, page = max(after, mark.first - 1), []
        if through > after:
            self.gap, self.resumes_at = range(after + 1, through + 1), len(self.entries)
        for entry in reversed(newest):
            self._add(entry)
        self.through = log.head

    def _add(self, entry: Entry) -> None:
        if entry.seq <= self.through:  # It is in a hidden stretch that has been skipped.
            return
        self.through = entry.seq
        if self._marks:
            if mark := self._mark_over(entry):
                if not mark.is_undo:
                    self._hold_notice(entry.seq, _HIDDEN)
                    self.through = mark.last
                return
            if entry.role == "assistant":
                self._recalls = {it.id for it in entry.message.calls if it.name in RECALL_TOOLS}
            elif entry.message.call_id in self._recalls and self.view.may_quote_hidden(entry.seq):
                result = attrs.evolve(entry.message, content=(Text(results.STALE),))
                entry = attrs.evolve(entry, message=result)
        message = entry.message
        if message.role == "summary":  # Only the view's own is shown, and that comes first.
            return
        if message.usage and entry.seq > self.view.thinking_floor and self.gap is None:
            # Each change of the view moves that floor, so this answer was to these very entries.
            counted = message.usage.input_tokens / (self.fixed_tokens + self.tokens + 1)
            self.density = min(max(counted, 1.0), _MOST_DENSITY)
        if message.role == "assistant":  # Providers want something to come before each answer.
            if message.sender:
                self._hold_notice(entry.seq, _BY_A_PERSON)
            elif not self.entries or self._ends_with_answer():
                self._hold_notice(entry.seq, _GO_ON)
        self._hold(self._presenter.show(entry))

    def _mark_over(self, entry: Entry) -> Hidden | None:
        is_write = entry.write_id is not None
        return next((it for it in self._marks if it.covers(entry.seq, is_write=is_write)), None)

    def _ends_with_answer(self) -> bool:
        return self.entries[-1].message.role == "assistant"

    def _hold_notice(self, seq: int, text: str) -> None:
        """Show words of the host that are no entry. They come out the same after a restart."""
        self._hold(self._presenter.show(Entry(seq, 0.0, Message("notice", (Text(text),)))))

    def _hold(self, prompt_entry: PromptEntry) -> None:
        self.entries.append(prompt_entry)
        self.tokens += prompt_entry.tokens
        if prompt_entry.attachments:
            saved = self._attachments.make_room(self.entries)
            if saved is not None:  # Earlier entries have changed, so they are encoded again.
                self.tokens -= saved
                self._conversations.clear()
        for conversation in self._conversations.values():
            conversation.append(prompt_entry.message, prompt_entry.header)
