"""Who gets the edits of a server's event: only the agents that had the event (RFC-006).

An agent that is added to a server is therefore left out of the subjects that the others have
already. Servers also use one key for months, as for a status. So that the new agent is not deaf
to such a key for ever, it joins a subject that is a day old and has nothing unread.
"""

from tarry.messages.codec import from_json
from tarry.messages.writes import Coalesced, Keyed, Write
from tarry.store import coalescing, queue, subjects
from tarry.store.transaction import Transaction

EDIT_SECONDS = 86_400


def answer_if_left_out(tx: Transaction, write: Write, keyed: Keyed) -> Coalesced | None:
    """Decide whether a write edits an event that its address never had.

    If so, the address is left out, and this returns the answer that the subject's audience gives.
    None means that the address gets the write.
    """
    if not keyed.recipients:
        return None
    for member in subjects.audience(tx.db, keyed.subject):
        subject = subjects.load(tx, member, keyed.subject)
        if subject is None:  # Another host has just deleted the subject.
            continue
        # The address was meant to have the first event. Its copy was refused, or its row was swept.
        if write.address in subject.recipients:
            return None
        stored = queue.find(tx, member, write.id)  # The member's copy may have been admitted first.
        if stored and stored.outcome:
            answer = from_json(stored.outcome, Coalesced)
        else:
            answer = coalescing.decide(subject, write.id, keyed).answer
        is_recent = member in keyed.recipients and tx.now - subject.since < EDIT_SECONDS
        if answer.prior_event_id and (answer.outcome != "appended" or is_recent):
            return answer
    return None
