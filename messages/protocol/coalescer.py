"""The messages of the coalescer."""

import attrs

from tarry.messages.protocol import Answer


@attrs.frozen
class Render:
    """Turn an address's deferred notices into content. The answer comes once that is stored."""

    address: str
    reply_to: Answer[None]


@attrs.frozen
class Rendered:
    """The coalescer tells itself that the content of one batch of notices is stored."""

    subject: str
    batch_id: str


CoalescerMessage = Render | Rendered
