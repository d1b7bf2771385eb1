"""A turn's events over HTTP, from a real process."""

import json
from contextlib import closing, contextmanager
from itertools import islice

import pytest

from tests.processes import wait_until
from tests.serving.conftest import CONFIG, make_host

SECRET = "s" * 32
SEND_ONLY = f'[tokens.desk]\nsecret = "{SECRET}"\nmay = ["send"]\nagents = ["oncall:*"]\n'
HOLD = '/tool hold {"until": "gate"}'


@contextmanager
def stream(host, method, path, body=None, token=None, **headers):
    """Gives the events as they come, each as its id, name and data."""

    def events():
        fields = {}
        for line in response:
            name, _, value = line.decode().rstrip("\n").partition(": ")
            if name:
                fields[name] = value
            elif "event" in fields:
                yield fields["id"], fields["event"], json.loads(fields["data"])
                fields = {}

    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    headers["Authorization"] = f"Bearer {token or host.token}"
    with closing(host.connect()) as connection:
        connection.request(method, path, body and json.dumps(body), headers)
        response = connection.getresponse()
        assert response.headers.get_content_type() == "text/event-stream", response.read()
        yield events()


def names(events):
    return [name for _, name, _ in events]


@pytest.mark.parametrize(
    ("query", "headers"), [("?stream=true", {}), ("", {"accept": "text/event-stream"})]
)
def test_a_message_is_answered_with_its_turn(host, query, headers):
    path = f"/agents/oncall:sse{len(query)}/messages{query}"
    with stream(host, "POST", path, {"text": "one\n\ndata: two"}, **headers) as events:
        (_, _, receipt), (_, name, text), (_, _, reply) = events
    assert receipt["durable"] and reply["inReplyTo"] == [receipt["id"]]
    assert name == "text"
    assert text["text"] == reply["text"] == "[offline model] one\n\ndata: two"


def test_a_client_that_leaves_loses_no_turn_and_gets_the_rest_after_a_kill(tmp_path):
    path = "/agents/oncall/messages"
    with make_host(tmp_path) as host:
        with stream(host, "POST", f"{path}?stream=true", {"text": HOLD, "id": "q"}) as events:
            first = list(islice(events, 2))
        assert names(first) == ["receipt", "tool_started"]
        host.kill()
        host.start()
        with stream(host, "GET", f"{path}/q/stream", last_event_id=first[-1][0]) as events:
            rest = list(events)
        assert names(rest) == ["receipt", "tool_ended", "text", "reply"]
        assert rest[1][2]["callId"] == first[1][2]["call"]["id"]
        with stream(host, "GET", f"{path}/q/stream", last_event_id=rest[-1][0]) as events:
            assert names(events) == ["receipt"]


def test_a_token_that_may_only_send_sees_no_tools_and_no_turn_of_another(tmp_path):
    path = "/agents/oncall:x/messages"
    (tmp_path / "gate").touch()
    with make_host(tmp_path, CONFIG + SEND_ONLY) as host:
        with stream(host, "POST", f"{path}?stream=true", {"text": HOLD}, SECRET) as events:
            assert names(events) == ["receipt", "void", "text", "reply"]
        host.send("oncall:x", "The owner's", id="owners", wait=True)
        desk = {"Authorization": f"Bearer {SECRET}"}
        again = {"text": "The owner's", "id": "owners"}
        assert host.post(f"{path}?stream=true", again, headers=desk).status == 409
        assert host.get(f"{path}/owners/stream", headers=desk).status == 403


def test_what_cannot_be_streamed_is_refused_before_anything_is_sent(host, address):
    path = f"/agents/{address}/messages"
    bad_id = {"Authorization": f"Bearer {host.token}", "Last-Event-ID": "7"}
    assert host.post(f"{path}?stream=true", [{"text": "a"}]).status == 400
    assert host.post(f"{path}?stream=true", {"text": "a"}, headers=bad_id).status == 400
    assert host.get(f"{path}/unknown/stream").status == 404
    assert host.history(address) == []


def test_the_head_of_a_stream_has_no_body(host, address):
    host.send(address, "Hi", id="q", wait=True)
    with closing(host.connect()) as connection:
        headers = {"Authorization": f"Bearer {host.token}"}
        for _ in range(2):  # A body after the first answer would spoil the second.
            connection.request("HEAD", f"/agents/{address}/messages/q/stream", headers=headers)
            response = connection.getresponse()
            assert (response.status, response.read(), response.will_close) == (200, b"", False)


def test_a_stream_of_a_retracted_write_ends_with_an_error(host, address):
    host.post("/quiesce")
    body = {"text": "a", "coalesce": {"key": "k"}}
    with stream(host, "POST", f"/agents/{address}/messages?stream=true", body) as events:
        _, _, receipt = next(events)
        host.post(f"/agents/{address}/messages", {"coalesce": {"key": "k", "retract": True}})
        host.post("/resume")
        wait_until(lambda: host.receipt(address, receipt["id"])["state"] == "retracted")
        [(_, name, error)] = events
    assert (name, error["code"]) == ("error", "conflict")
