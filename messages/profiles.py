"""How one model's server differs from the plain form of its API."""

from typing import Literal

import attrs

Api = Literal["chat", "responses", "messages"]

# With this quirk, a request that is too long is rejected, and never silently cut.
REPORTS_OVERFLOW = "reports_overflow"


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
