"""How one model's server differs from the plain form of its API."""

import re
from typing import Literal

import attrs

Api = Literal["chat", "responses", "messages"]

# A server with this quirk is a maker's own. It rejects a request that is too long, and never cuts
# one silently, and it keeps reasoning out of an answer's text.
HOSTED = "hosted"
# A rejection with one of these words is about the reasoning in a request.
ABOUT_REASONING = re.compile("signature|thinking|reasoning|encrypted", re.IGNORECASE)


@attrs.frozen(kw_only=True)
class Profile:
    """What is known of a server. `host/models/profiles.py` says what each quirk means."""

    api: Api | None = None
    quirks: frozenset[str] = frozenset()
    omitted_fields: frozenset[str] = frozenset()  # Requests go without these.
    # Each is the name of a tool that the server rejects, a space, and a checksum of its spec.
    rejected_tools: frozenset[str] = frozenset()
    most_tools: int | None = None
    most_output_tokens: int | None = None
    context_tokens: int | None = None  # The server drops what a request has beyond this.

    def __or__(self, newer: "Profile") -> "Profile":
        """All that either profile knows."""
        return Profile(
            api=newer.api or self.api,
            quirks=self.quirks | newer.quirks,
            omitted_fields=self.omitted_fields | newer.omitted_fields,
            rejected_tools=self.rejected_tools | newer.rejected_tools,
            most_tools=newer.most_tools or self.most_tools,
            most_output_tokens=newer.most_output_tokens or self.most_output_tokens,
            context_tokens=newer.context_tokens or self.context_tokens,
        )


def quirks(*names: str) -> Profile:
    return Profile(quirks=frozenset(names))
