import pytest
from trio_websocket import ConnectionRejected, open_websocket_url

from tests.processes import wait_until
from tests.serving.helpers import start_long_turn, websocket, write_ids


async def test_it_needs_the_token(host):
    with pytest.raises(ConnectionRejected) as raised:
        async with open_websocket_url(f"{host.url.replace('http', 'ws')}/ws"):
            pass
    assert raised.value.status_code == 401


async def test_writes_sent_without_waiting_keep_their_order_keyed_or_not(host, address):
    ids = [str(n) for n in range(300)]
    async with websocket(host) as ws:
        for id in ids:
            keyed = {"key": id} if int(id) % 3 else None
            await ws.request(
                id, "message.send", agent=address, text="x", id=id, wake=False, coalesce=keyed
            )
        answers = [await ws.next() for _ in ids]
    assert all(each["success"] and each["data"]["id"] == each["id"] for each in answers)
    assert write_ids(host, address) == ids


async def test_a_keyed_write_replaces_the_unread_one(host, address):
    async with websocket(host) as ws:
        for id in "12":
            params = {"agent": address, "id": id, "wake": False, "coalesce": {"key": "k"}}
            await ws.call("message.send", text=id, **params)
        first = await ws.call("message.receipt", agent=address, id="1")
        history = await ws.call("agent.history", agent=address)
    assert first["data"]["state"] == "replaced"
    assert [entry["text"] for entry in history["data"]["entries"]] == ["2"]


async def test_events_come_beside_responses(host, address):
    async with websocket(host, names="turn:reply") as ws:
        await ws.request(7, "message.send", agent=address, text="hello", wait=True)
        frames = {frame["type"]: frame for frame in [await ws.next(), await ws.next()]}
    assert (frames["response"]["id"], frames["event"]["event"]) == (7, "turn:reply")
    assert frames["event"]["data"]["text"] == frames["response"]["data"]["reply"]


async def test_a_waiting_quiesce_holds_up_no_other_request(host, address):
    start_long_turn(host, address)
    async with websocket(host) as ws:
        await ws.request("quiesce", "host.quiesce")
        while not (await ws.call("host.status"))["data"]["hostMode"]["quiesced"]:
            pass
        await ws.request("cancel", "agent.cancel", agent=address)
        answers = {frame["id"]: frame["data"] for frame in [await ws.next(), await ws.next()]}
    assert answers["cancel"]["cancelled"] and answers["quiesce"]["drained"]


async def test_a_restart_is_answered_before_the_socket_closes(own_host):
    async with websocket(own_host) as ws:
        assert (await ws.call("host.restart"))["data"]["resume"] is True
    wait_until(lambda: own_host.log.count("Listening on") == 2)


async def test_a_bad_frame_is_answered_and_the_socket_goes_on(host):
    frames = {
        "{": "malformed JSON",
        "[" * 100_000: "nested",
        '{"type": "request", "id": ' + "[" * 900 + "]" * 900 + "}": "nested",
        '{"type": "request", "id": 1e999, "command": 5}': "range",
        '{"type": "request", "id": 100000000000000000000000000, "command": 5}': "frame",
        b"\xff": "malformed JSON",
        '{"id": 1}': "a frame must be",
        '{"type": "request", "command": "host.stop"}': "host.status",
        '{"type": "request", "command": "message.send"}': "params.agent",
        '{"type": "request", "command": "message.send", "params": {"agent": "x"}}': "no agent",
        '{"type": "request", "command": "host.resume", "params": {"forse": true}}': "forse",
    }
    async with websocket(host) as ws:
        for frame, cause in frames.items():
            await ws.connection.send_message(frame)
            answer = await ws.next()
            assert answer["success"] is False and answer["code"] and cause in answer["error"]
        assert (await ws.call("host.status"))["data"]["quiesced"] is False
