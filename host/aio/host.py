"""A `Host` whose methods pass each call to the real one, on trio's thread.

The methods are made from those of `Host`, so a type checker sees only the real signatures.
"""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial, wraps
from typing import Any, Generic, Self, TypeVar

from tarry.actors.events import EncodedEvent, Watcher
from tarry.actors.mailbox import ReplyTo
from tarry.aio.bridge import Bridge, Call
from tarry.api.drafts import make_write
from tarry.api.host import Host, HostFeatures
from tarry.messages.errors import NotDurableError
from tarry.messages.protocol import Recipient
from tarry.messages.status import Event
from tarry.messages.writes import Draft, Receipt

T = TypeVar("T")

# These put their write in line at their first step, if they have one, and then wait for a reply.
# So they are cancelled with their caller. Every other method runs to its end.
_ONLY_WAIT = frozenset(["ask", "reply_to", "wait_for_reply"])
_SEND_KEYWORDS = frozenset(Host.send.__kwdefaults__ or ())


class AsyncEventIterator(Generic[T]):
    """An async iterator of trio's. A step that is cancelled keeps its item for the next one.

    Python's error shows this class's name to a user who awaits a stream.
    """

    def __init__(self, bridge: Bridge, iterator: AsyncIterator[T]) -> None:
        self._bridge = bridge
        self._iterator = iterator
        self._step: Call | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        if self._bridge.is_on_trio:
            return await anext(self._iterator)
        while True:
            if self._step is None:
                self._step = self._bridge.start(partial(anext, self._iterator), only_waits=True)
            future = self._step.future
            assert isinstance(future, asyncio.Future)
            if future.done():
                self._step = None
                item: T = future.result()
                return item
            await asyncio.wait([future])  # Another task may take this item first.

    def __del__(self) -> None:
        """Stop a step that nobody waits for, and leave the iterator to be freed on its thread."""
        step, iterators = self._step, [self.__dict__.pop("_iterator")]
        if step is not None:
            self._bridge.soon(step.abandon)
            if not self._bridge.loop.is_closed():  # Its error, if it has one, is of no interest.
                self._bridge.loop.call_soon_threadsafe(step.future.cancel)
        self._bridge.soon(iterators.clear)


class _Watcher(AsyncEventIterator[Event]):
    """What `events` gives under asyncio."""

    def __init__(self, bridge: Bridge, watcher: Watcher) -> None:
        super().__init__(bridge, watcher)
        self._watcher = watcher

    def batches(self) -> AsyncIterator[list[EncodedEvent]]:
        return AsyncEventIterator(self._bridge, self._watcher.batches())


class _Feature:
    """One of `host.features`. Its methods run on trio, and its data is read as it is."""

    def __init__(self, bridge: Bridge, feature: object) -> None:
        self._bridge = bridge
        self._feature = feature

    def __getattr__(self, name: str) -> object:
        found, bridge = getattr(self._feature, name), self._bridge
        if inspect.iscoroutinefunction(found):

            async def call(*args: object, **keywords: object) -> object:
                return await bridge.run(partial(found, *args, **keywords))

            return call
        if inspect.ismethod(found):
            return lambda *args, **keywords: bridge.run_plain(partial(found, *args, **keywords))
        return found


def _feature(bridge: Bridge, api: object) -> object:
    if isinstance(api, Mapping):
        return {name: _feature(bridge, each) for name, each in api.items()}
    return api if type(api).__module__ == "builtins" else _Feature(bridge, api)


@contextmanager
def _watching(bridge: Bridge, watch: AbstractContextManager[Watcher]) -> Iterator[_Watcher]:
    watcher = bridge.run_plain(watch.__enter__)
    try:
        yield _Watcher(bridge, watcher)
    finally:
        bridge.soon(watcher.end)
        bridge.soon(partial(watch.__exit__, None, None, None))


class AsyncioHost(Host):
    """A running host, for the asyncio loop that opened it. It has no state of its own."""

    def __init__(self, host: Host, bridge: Bridge) -> None:
        self._host = host
        self._bridge = bridge
        self.config = host.config
        apis = vars(host.features)
        self.features = HostFeatures(**{name: _feature(bridge, apis[name]) for name in apis})


def _forwarding(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    """The method of `AsyncioHost` that stands for one of `Host`."""
    only_waits = name in _ONLY_WAIT

    async def awaited(self: AsyncioHost, /, *args: object, **keywords: object) -> object:
        return await self._bridge.run(partial(method, self._host, *args, **keywords), only_waits)

    def plain(self: AsyncioHost, /, *args: object, **keywords: object) -> object:
        return self._bridge.run_plain(partial(method, self._host, *args, **keywords))

    async def submit(self: AsyncioHost, /, *args: object, **keywords: object) -> object:
        receipts: list[ReplyTo[object]] = await self._bridge.run(
            partial(method, self._host, *args, **keywords)
        )
        return [_Feature(self._bridge, receipt) for receipt in receipts]

    async def send(self: AsyncioHost, /, address: str, text: Any = None, **fields: Any) -> object:
        """A task on trio that only waited for the receipt would add a quarter to its cost."""
        if self._bridge.is_on_trio or not fields.keys() <= _SEND_KEYWORDS:
            # The method itself refuses a wrong keyword, before it touches the host.
            return await method(self._host, address, text, **fields)
        wiring, draft = self._host.wiring, Draft(text, **fields)

        def submit(recipient: Recipient[Receipt]) -> None:
            wiring.intake.check_open()
            wiring.writer.submit_for(make_write(wiring, address, draft), recipient)

        receipt = await self._bridge.request(submit)
        if not receipt.durable:
            raise NotDurableError(receipt)
        return receipt

    # Neither of these touches the host before it is entered or iterated.

    def events(self: AsyncioHost, /, *args: object, **keywords: object) -> object:
        return _watching(self._bridge, method(self._host, *args, **keywords))

    def stream(self: AsyncioHost, /, *args: object, **keywords: object) -> object:
        return AsyncEventIterator(self._bridge, method(self._host, *args, **keywords))

    special: dict[str, Callable[..., Any]] = {
        "send": send,
        "submit": submit,
        "events": events,
        "stream": stream,
    }
    usual = awaited if inspect.iscoroutinefunction(method) else plain
    return wraps(method)(special.get(name, usual))


for _name, _method in inspect.getmembers(Host, inspect.isfunction):
    if not _name.startswith("_"):
        setattr(AsyncioHost, _name, _forwarding(_name, _method))
