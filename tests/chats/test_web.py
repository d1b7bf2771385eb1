"""What a chat's HTTP client says when it gets no answer."""

from contextlib import aclosing

import pytest
import trio

from tarry.chats.adapter import ChatError
from tarry.chats.web import Web


async def test_a_refused_connection_is_named_without_the_url():
    with trio.socket.socket() as bound:
        await bound.bind(("127.0.0.1", 0))
        async with aclosing(Web()) as web:
            with pytest.raises(ChatError) as raised:
                await web.call("GET", f"http://127.0.0.1:{bound.getsockname()[1]}/bot1:secret")
    assert str(raised.value) == "no answer (connection refused)"
