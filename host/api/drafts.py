"""From what a caller of the host gives to the write that is stored."""

from tarry.api import write_ids
from tarry.api.wiring import Wiring
from tarry.messages.access import OWNER, Grant
from tarry.messages.writes import Draft, Write, agent_of


def make_write(
    wiring: Wiring, address: str, draft: Draft, grant: Grant = OWNER, *, keep: bool = False
) -> Write:
    """Check a draft, and note the caller's context variables for the tools of its turn."""
    if draft.urgent:
        grant.require("urgent")
    source, id_prefix = grant.source, ""
    if source != OWNER.source:
        id_prefix = f"{source}:"
        if isinstance(draft.id, str):
            run_id, hosts = wiring.platform.run_id, wiring.cluster.hosts
            write_ids.check_id_is_free(draft.id, grant, run_id, hosts)
    write = wiring.intake.from_draft(address, draft, source=source, keep=keep, id_prefix=id_prefix)
    if write.wake and (senders := wiring.agents[agent_of(address)].senders):
        senders.remember(address, write.id)
    return write
