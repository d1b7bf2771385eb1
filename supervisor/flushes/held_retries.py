"""Trying again to put the held writes on disk: in the store, or else in the recovery file."""

from collections.abc import Sequence

from tarry.messages.writes import Write
from tarry.store.store import ContendedError
from tarry.store.transaction import Committed
from tarry.supervisor.flushes.rejections import Rejected, store_by_halves
from tarry.supervisor.flushes.state import FlushState

HELD_PER_BATCH = 256  # A commit takes up to this many held writes of each address.


async def store_held(state: FlushState) -> None:
    """Try every held write, up to the first failure, or to each queue's cap."""
    fallback, held = state.fallback, state.held
    contention = state.pending.contention
    failure: Exception | None = None
    locked: Exception | None = None  # A lock stops only one address, so the others are tried.

    async def attempt(writes: Sequence[Write]) -> Rejected | bool:
        nonlocal failure, locked
        outcome = None
        if fallback.store_available:
            outcome = await fallback.to_store(writes, (), contention.reserved)
        if isinstance(outcome, ContendedError):
            contention.add([], outcome.names)
            locked = outcome
            return False
        if isinstance(outcome, Rejected):
            return outcome
        receipts = (
            outcome.receipts if isinstance(outcome, Committed) else await fallback.to_file(writes)
        )
        if isinstance(receipts, Exception):
            failure = receipts
            return False
        if state.receipts.release(writes, receipts):
            state.receipts.durability_alerts.succeeded()
        return all(receipts)

    async def reject(write: Write, error: Exception) -> bool:
        nonlocal failure
        if not await state.receipts.set_aside(write, error):
            failure = error
        return failure is None

    for address in list(held.addresses):
        while writes := held.first(address, HELD_PER_BATCH):
            count = len(held)
            await store_by_halves(writes, attempt, reject)
            if failure:
                state.receipts.failure = failure
                return
            if len(held) == count:
                break
    state.receipts.failure = locked
