"""Each actor's messages, as one closed union. The actor's `match` must handle them all.

store.py       StoreMessage       actors/store.py
agent.py       AgentMessage       actors/agent/actor.py
coalescer.py   CoalescerMessage   actors/coalescer.py
host_mode.py   HostModeMessage    actors/host_mode/actor.py
flushes.py     FlushMessage       supervisor/flushes/supervisor.py
"""

from typing import Protocol, TypeVar

T = TypeVar("T")


class Answer(Protocol[T]):
    """The way back to whoever sent a request. `actors.mailbox.ReplyTo` is the one in use."""

    answered: bool

    def answer(self, value: T) -> None: ...

    def fail(self, error: BaseException) -> None: ...

    async def wait(self) -> T: ...
