"""The lines that requests wait in, between the mailbox and their answers."""

from collections import deque
from itertools import islice
from typing import Any

from tarry.messages.protocol.flushes import AcceptWrite, Commit, FlushMessage, PersistHeld
from tarry.store.steps import BeginTurn, Step
from tarry.supervisor.flushes.contention import Contention
from tarry.supervisor.flushes.queues import QueueStates

BATCH_WRITES = 1_024
BATCH_BYTES = 8 << 20


class PendingRequests:
    """Requests stay here until they are answered, so a crash of the supervisor loses none."""

    def __init__(self, queues: QueueStates) -> None:
        self._queues = queues
        self.accepts: deque[AcceptWrite] = deque()
        self.commits: deque[Commit] = deque()
        self.urgent_commits: deque[Commit] = deque()
        self.persists: deque[PersistHeld] = deque()
        self.contention = Contention()

    def all(self) -> list[FlushMessage]:
        commits = *self.urgent_commits, *self.commits
        return [*self.contention.requests, *self.accepts, *commits, *self.persists]

    def next_accepts(self) -> list[AcceptWrite]:
        accepts, size = [], 0
        for accept in self.accepts:
            accepts.append(accept)
            size += accept.write.size
            if len(accepts) == BATCH_WRITES or size > BATCH_BYTES:
                break
        return accepts

    def next_batch(self) -> list[AcceptWrite | Commit]:
        """The requests of the next commit, in the order in which the store applies them."""
        return [*self.next_accepts(), *self.urgent_commits, *self._next_commits()]

    def _next_commits(self) -> list[Commit]:
        """A write that lands is read and stored anew, so a batch ends once it may land too much."""
        commits = list(islice(self.commits, BATCH_WRITES))
        if self._queues.queued_bytes > BATCH_BYTES:
            size = 0
            for count, commit in enumerate(commits, 1):
                match commit.operation:
                    case BeginTurn(address) | Step(address, then="think"):
                        size += self._queues.size_bytes(address)
                if size > BATCH_BYTES:
                    return commits[:count]
        return commits

    def remove(self, request: FlushMessage) -> None:
        """Take a request out of its line. It is at or near the front, so the search is short."""
        self._line_of(request).remove(request)

    def put_back_contended(self) -> None:
        for request in reversed(self.contention.release()):
            self._line_of(request).appendleft(request)

    def _line_of(self, request: FlushMessage) -> deque[Any]:
        if isinstance(request, Commit):
            return self.urgent_commits if request.urgent else self.commits
        return self.accepts if isinstance(request, AcceptWrite) else self.persists
