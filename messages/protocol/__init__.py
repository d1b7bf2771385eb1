"""Each actor's messages, as one closed union. The actor's `match` must handle them all.

store.py       StoreMessage       actors/store.py
agent.py       AgentMessage       actors/agent/actor.py
coalescer.py   CoalescerMessage   actors/coalescer.py
host_mode.py   HostModeMessage    actors/host_mode/actor.py
flushes.py     FlushMessage       supervisor/flushes/supervisor.py
"""

from typing import Protocol, TypeVar

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)


class Recipient(Protocol[T_contra]):
    """The way back to whoever sent a request. Neither method blocks or fails."""

    def answer(self, value: T_contra) -> None: ...

    def fail(self, error: BaseException) -> None: ...


class Answer(Recipient[T], Protocol[T]):
    """A way back at which a task can wait. `actors.mailbox.ReplyTo` is the one in use."""

    answered: bool

    async def wait(self) -> T: ...
