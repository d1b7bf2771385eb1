"""What an agent has written down, so that it outlasts a conversation."""

import attrs

# These tools change notes. The guard of approvals knows them by name.
CHANGING_TOOLS = ("write_note", "delete_note")


@attrs.frozen(kw_only=True)
class Note:
    """One note, and where its text came from."""

    name: str
    text: str
    at: str  # This is the time of its last change.
    # This address wrote the note or keeps it. A shared note that a person began has none.
    address: str | None = None
    call_id: str | None = None  # This call of the address wrote it.
    set_by: str | None = None  # This token wrote or corrected it.
    origins: tuple[str, ...] = ()  # Its writers had read text from these outside sources.
