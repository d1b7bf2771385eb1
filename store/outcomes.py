"""The write that tells an address how one of its jobs or tasks has ended."""

from collections.abc import Iterable
from typing import Literal

from tarry.messages.history import Block, Channel, Message
from tarry.messages.writes import WakeTiming, Write
from tarry.store.admission import Accept
from tarry.store.transaction import Transaction


def write_outcome(
    tx: Transaction,
    address: str,
    content: tuple[Block, ...],
    *,
    source: Literal["job", "task"],
    name: str,
    channel: Channel | None,
    hops: int,
    origins: Iterable[str],
    wake: WakeTiming | None,
    traceparent: str | None,
) -> None:
    """`name` is the job's id or the task's child. The write's id is made from it."""
    distinct = tuple(dict.fromkeys(origins))
    message = Message(
        "user",
        content,
        source=source,
        channel=channel,
        hops=hops,
        origins=distinct,
        traceparent=traceparent,
    )
    Accept(Write.of(address, f"{source}:{name}", tx.now, message, wake)).apply(tx)
