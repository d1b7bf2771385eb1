"""How actors reach each other: a mailbox for messages, a way back for an answer, and a signal."""

import math
from typing import Generic, TypeVar

import trio

from tarry.messages.errors import HostStoppedError

M = TypeVar("M")
T = TypeVar("T")


class Mailbox(Generic[M]):
    """The memory channel into one actor. It outlasts the actor, so a restart loses no message.

    Sending never waits. The senders bound its length, as they wait for answers or for room.
    """

    def __init__(self) -> None:
        self._sender: trio.MemorySendChannel[M]
        self._receiver: trio.MemoryReceiveChannel[M]
        self._sender, self._receiver = trio.open_memory_channel(math.inf)
        self.depth = 0  # So many messages wait in it.

    def send(self, message: M) -> None:
        try:
            self._sender.send_nowait(message)
        except trio.ClosedResourceError:
            raise HostStoppedError("The host has stopped.") from None
        self.depth += 1

    async def receive(self) -> M:
        message = await self._receiver.receive()
        self.depth -= 1
        return message

    def take_waiting(self) -> list[M]:
        """The messages that can be had without waiting, oldest first. No task may be receiving."""
        if not (count := self.depth):
            return []
        self.depth = 0
        receive = self._receiver.receive_nowait
        return [receive() for _ in range(count)]

    def close(self) -> None:
        """From now on, `send` raises `HostStoppedError`."""
        self._sender.close()


class ReplyTo(Generic[T]):
    """A one-slot reply channel for one receiver, at a small part of a memory channel's cost.

    Answering never blocks or fails, even if the caller has given up. The first answer stands.
    """

    __slots__ = ("_error", "_value", "_waiter", "answered")
    _value: T

    def __init__(self) -> None:
        self.answered = False
        self._error: BaseException | None = None
        self._waiter: trio.lowlevel.Task | None = None

    def answer(self, value: T) -> None:
        if not self.answered:
            self._value = value
            self._wake()

    def fail(self, error: BaseException) -> None:
        if not self.answered:
            self._error = error
            self._wake()

    async def wait(self) -> T:
        """A checkpoint only if the answer is not there yet."""
        if not self.answered:
            assert self._waiter is None, "another task is waiting for this answer"
            self._waiter = trio.lowlevel.current_task()
            await trio.lowlevel.wait_task_rescheduled(self._give_up)
        if self._error:
            raise self._error
        return self._value

    def _wake(self) -> None:
        self.answered = True
        if self._waiter is not None:
            trio.lowlevel.reschedule(self._waiter)

    def _give_up(self, raise_cancel: object) -> trio.lowlevel.Abort:
        self._waiter = None
        return trio.lowlevel.Abort.SUCCEEDED


class Signal:
    """Wakes whoever waits now. Notifying never blocks."""

    def __init__(self) -> None:
        self._next: trio.Event | None = None

    def notify(self) -> None:
        if self._next is not None:
            self._next.set()
            self._next = None

    def listen(self) -> trio.Event:
        """An event that the next `notify` sets. Take it before looking, and none is missed."""
        if self._next is None:
            self._next = trio.Event()
        return self._next

    async def wait(self) -> None:
        await self.listen().wait()
