"""The messages of the coalescer."""

import attrs

from tarry.messages.protocol import Answer


@attrs.frozen
class Render:
    """Have servers turn an address's deferred notices into content. Answer once it is stored."""

    address: str
    reply_to: Answer[None]


@attrs.frozen
class Rendered:
    """The coalescer tells itself that the content of one batch of notices is stored."""

    subject: str
    batch_id: str


CoalescerMessage = Render | Rendered
