"""OpenAI's Chat Completions API, with an agent as the model."""

import trio

from tarry.api.host import Host
from tarry.http.app import Route


def routes(host: Host, closing: trio.Event) -> list[Route]:
    return []
