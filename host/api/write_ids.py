"""Keeping a token or a server to the ids of its own writes.

An id is unique within its address, whoever sent it. So a sender that took the id of a coming
delivery would make that a duplicate, and one that sent a used id again would get its reply.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tarry.actors.reader import Reader
from tarry.messages import json
from tarry.messages.access import OWNER, Grant
from tarry.messages.errors import ConflictError, ForbiddenError
from tarry.messages.writes import Receipt
from tarry.store.database import Database

# The host begins the ids of other sources' writes like this. The digits stand for a server.
_HOSTS_PREFIX = re.compile(
    r"(agent|approval|chat|job|page|plugin|reminder|schedule|server|task|token|webhook):|call_"
    r"|[0-9a-f]{12}[:#]"
)


def check_id_is_free(
    id: str, grant: Grant, run_id: str, hosts: Iterable[Mapping[str, Any]]
) -> None:
    """Refuse an id that this host, or another on its store, may give to someone else's write."""
    if id.startswith(f"{grant.source}:"):
        return
    found = _HOSTS_PREFIX.match(id)
    prefixes = [found[0]] if found else [run_id, *(host["id"] for host in hosts)]
    for prefix in prefixes:
        if id.startswith(prefix):
            raise ForbiddenError(
                f"Ids that start with {prefix!r} are the host's own. Choose another, or put "
                f"'{grant.source}:' before it."
            )


async def check_own(reader: Reader, receipts: Sequence[Receipt], grant: Grant) -> None:
    """Raises `ConflictError` if one of the receipts is that of another source's write."""
    if grant.source != OWNER.source and receipts:
        ids = [receipt.id for receipt in receipts]
        if taken := await reader.read(_of_other_sources, receipts[0].agent, ids, grant.source):
            raise ConflictError(
                f"Another sender has used the id {', '.join(map(repr, taken[:20]))}"
                f"{' and more' * (len(taken) > 20)} at this address. A message with such an id "
                "was not stored, and any others were. Send it with a new id."
            )


def _of_other_sources(db: Database, address: str, ids: Sequence[str], source: str) -> list[str]:
    sql = "SELECT body FROM entries WHERE id = ? AND address = ?"
    return [
        id
        for id in ids
        for (body,) in db.query(sql, (id, address))
        if json.loads(body).get("source") != source
    ]
