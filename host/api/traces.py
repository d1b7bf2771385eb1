"""The JSON form of a trace, which the host and the command line both read from the store."""

from collections.abc import Iterable
from typing import Any

from tarry.api.bodies import plain_entry
from tarry.messages.access import Grant
from tarry.messages.codec import to_plain
from tarry.messages.errors import ConflictError, NotFoundError, TarryError
from tarry.store import filtered, pages, unrouted
from tarry.store.database import Database
from tarry.store.totals import Totals
from tarry.store.trace import TurnTrace, find_writes, trace_write

Fields = dict[str, Any]

_MOST_NAMED = 10


def read_trace(
    db: Database, id: str, webhooks: Iterable[str], address: str | None, grant: Grant
) -> Fields | TarryError:
    """The trace of a write or a delivery. An error is returned, since it is not the store's."""
    writes = find_writes(db, id, webhooks, address, grant)
    if len(writes) > 1:
        named = "; ".join(" ".join(write) for write in writes[:_MOST_NAMED])
        more = "; and others" if len(writes) > _MOST_NAMED else ""
        return ConflictError(
            f"{len(writes):,} writes have the id {id!r}. Give the address and the id of one: "
            f"{named}{more}."
        )
    if writes:
        return _of_write(db, *writes[0])
    if grant.covers_all:  # These deliveries have reached no address.
        if waiting := unrouted.find_by_delivery_id(db, id):
            return {**to_plain(waiting[-1]), "state": "unrouted"}
        if left_out := filtered.find(db, id):
            return {**to_plain(left_out[-1]), "state": "filtered"}
    if address is None:
        return NotFoundError(f"There is no write or delivery with the id {id!r}.")
    return NotFoundError(f"{address} has no write with the id {id!r}.")


def _of_write(db: Database, address: str, write_id: str) -> Fields:
    trace = trace_write(db, address, write_id)
    assert trace
    cost = Totals()
    for turn in (trace.first, *trace.later):
        for call in turn.calls:
            cost.add(call.input_tokens + call.output_tokens, call.usd)
    return {
        **_of_turn(trace.first),
        "approvals": [to_plain(approval) for approval in trace.approvals],
        "laterTurns": [_of_turn(turn) for turn in trace.later],
        "cost": {
            "tokens": cost.tokens,
            "usd": cost.known_usd,
            "unpricedTokens": cost.unpriced_tokens,
        },
        "page": to_plain(pages.page_of(db, address, write_id)),
    }


def _of_turn(turn: TurnTrace) -> Fields:
    return {
        **to_plain(turn.receipt),
        "write": plain_entry(turn.write),
        "steps": [plain_entry(step) for step in turn.steps],
        "stepsLeftOut": turn.steps_left_out,
        "modelCalls": [to_plain(call) for call in turn.calls],
        "delivery": turn.delivery,
        "deliveryError": turn.delivery_error,
    }
