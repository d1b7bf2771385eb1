"""The part of an address's history that goes into requests, kept up to date as turns go by."""

from collections.abc import Iterable

from tarry.actors.agent.context.prompt import Presenter, PromptEntry
from tarry.actors.agent.definition import AgentDefinition
from tarry.actors.agent.turn_log import TurnLog
from tarry.actors.ports import Conversation, Model, ToolSpec
from tarry.messages.history import Entry, View
from tarry.store import reads

FULL_SHARE = 0.9  # Of the room. Past it, the context is compacted.
_PAGE = 256
_OLDEST_SHARE = 1.5  # Of the room: how much is loaded from the front of a long run of entries,
_NEWEST_SHARE = 0.5  # and from its end.
_MOST_DENSITY = 3.0


def converse(model: Model, entries: Iterable[PromptEntry]) -> Conversation:
    conversation = model.start()
    for shown in entries:
        conversation.append(shown.message, shown.header)
    return conversation


class Context:
    """Good for one view and one room. It never holds much more than twice that room."""

    def __init__(self, agent: AgentDefinition, view: View, density: float = 1.0) -> None:
        self.view = view
        self.room = agent.budget.history_tokens_for(view)
        self.entries: list[PromptEntry] = []  # The summary first, if there is one.
        self.tokens = 0
        self.density = density  # The provider's tokens for each one that the host counts.
        self.gap: range | None = None  # Entries that were too many to load. It must be compacted.
        self.resumes_at = 0  # The index of the first entry after the gap.
        self.through = view.floor
        self._agent = agent
        self._presenter = Presenter(view, self.room, agent.config.images, hides=view.floor > 0)
        self._conversations: dict[Model, Conversation] = {}

    @property
    def request_tokens(self) -> int:
        return int((self._agent.budget.fixed_tokens + self.tokens) * self.density)

    @property
    def usable_room(self) -> float:
        """The room, less what the provider has been counting on top of the host's estimates."""
        fixed = self._agent.budget.fixed_tokens
        return max((fixed + self.room) / self.density - fixed, self.room / _MOST_DENSITY)

    @property
    def is_full(self) -> bool:
        return self.gap is not None or self.tokens > self.usable_room * FULL_SHARE

    @property
    def tools(self) -> tuple[ToolSpec, ...]:
        return self._agent.toolbox.offered(history_is_hidden=self._presenter.hides)

    def conversation(self, model: Model) -> Conversation:
        if model not in self._conversations:
            self._conversations[model] = converse(model, self.entries)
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
        address, summary = log.live.address, self.view.summary
        if summary and not self.entries:
            (entry,) = await log.read(reads.history, address, summary - 1, summary)
            self._hold(self._presenter.show(entry))
        unseen = fresh[0].seq - 1 if fresh else log.head
        while self.through < unseen and self.tokens <= self.room * _OLDEST_SHARE:
            page = await log.read(reads.history, address, self.through, unseen, _PAGE)
            for entry in page:
                if self.tokens <= self.room * _OLDEST_SHARE:
                    self._add(entry)
            self.through = self.through if page else unseen
        if self.through < unseen:
            await self._skip_to_newest(log)
        self.take(fresh)

    async def _skip_to_newest(self, log: TurnLog) -> None:
        address, after, through = log.live.address, self.through, log.head
        scales = Presenter(self.view, self.room, self._agent.config.images)
        newest: list[Entry] = []
        tokens = 0
        while through > after and tokens < self.room * _NEWEST_SHARE:
            page = await log.read(reads.history, address, after, through, _PAGE, newest=True)
            through = through if page else after
            while page and tokens < self.room * _NEWEST_SHARE:
                newest.append(page.pop())
                tokens += scales.show(newest[-1]).tokens
                through = newest[-1].seq - 1
        if through > after:
            self.gap, self.resumes_at = range(after + 1, through + 1), len(self.entries)
        for entry in reversed(newest):
            self._add(entry)
        self.through = log.head

    def _add(self, entry: Entry) -> None:
        self.through = entry.seq
        message = entry.message
        if message.role == "summary":  # Only the view's own is shown, and that comes first.
            return
        if message.usage and entry.seq > self.view.thinking_floor and self.gap is None:
            # Each change of the view moves that floor, so this answer was to these very entries.
            counted = message.usage.input_tokens / (
                self._agent.budget.fixed_tokens + self.tokens + 1
            )
            self.density = min(max(counted, 1.0), _MOST_DENSITY)
        self._hold(self._presenter.show(entry))

    def _hold(self, shown: PromptEntry) -> None:
        self.entries.append(shown)
        self.tokens += shown.tokens
        for conversation in self._conversations.values():
            conversation.append(shown.message, shown.header)
