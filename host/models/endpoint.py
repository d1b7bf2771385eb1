"""Where a model is served, and the headers that let a request in."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit, urlunsplit

import attrs

from tarry.messages.profiles import Api, Profile
from tarry.models import profiles

KEY_HEADERS = ("authorization", "x-api-key", "api-key")
_PATHS_OF_OPENAI = ("/chat/completions", "/responses")


@attrs.frozen(kw_only=True)
class Endpoint:
    """Where a model is served, under what name, and with what key and options it is asked."""

    model: str
    base_url: str = attrs.field(repr=False)
    api_key: str | None = attrs.field(default=None, repr=False)
    api: Api | None = None  # If the config does not say, the profile does.
    headers: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    options: Mapping[str, Any] = attrs.Factory(dict)

    @property
    def setup(self) -> object:
        """All that decides what the server makes of a request."""
        return self.base_url, self.api, sorted(self.headers), self.options

    @property
    def account(self) -> object:
        """Endpoints that have the same account share the provider's limits."""
        keys = sorted(value for name, value in self.headers.items() if name.lower() in KEY_HEADERS)
        return urlsplit(self.base_url).netloc, self.api_key, *keys

    def url(self, path: str, server: str) -> str:
        """Add an API's path to the base URL, which may have some or all of it. A query is kept."""
        parts = urlsplit(self.base_url)
        base = parts.path.rstrip("/")
        if path in _PATHS_OF_OPENAI:
            base = base.removesuffix(_PATHS_OF_OPENAI[0]).removesuffix(_PATHS_OF_OPENAI[1])
            base = base or profiles.PATHS.get(server, "")
        else:
            base = base.removesuffix(path).removesuffix("/v1")
        return urlunsplit(parts._replace(path=base + path))

    def all_headers(self, api: Api, profile: Profile) -> dict[str, str]:
        headers, key = {"content-type": "application/json"}, self.api_key
        if api == "messages":
            headers |= {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})
        elif key and profiles.API_KEY_HEADER in profile.quirks and not key.startswith("eyJ"):
            headers["api-key"] = key  # What starts with "eyJ" is a signed token, and not a key.
        elif key:
            headers["authorization"] = f"Bearer {key}"
        return headers | {name.lower(): value.strip() for name, value in self.headers.items()}
