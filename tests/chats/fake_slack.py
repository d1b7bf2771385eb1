"""A strict stand-in for Slack on loopback: its Web API, Socket Mode and the Events API.

It refuses what Slack is documented to refuse, and pages in small steps. It does not retry a
delivery, so whatever a host fails to take has to come from history.
"""

import hmac
import json
import time
from contextlib import suppress
from functools import partial
from urllib.parse import parse_qsl, urlencode, urlsplit

import h11
import httpx2
import trio
import trio_websocket

TOKEN, APP_TOKEN, SECRET = "xoxb-1-bot-token", "xapp-1-app-token", "signing-secret"
BOT_USER, BOT = "UTARRY", "BTARRY"
KINDS = ("channels", "groups", "im", "mpim")
SCOPES = {"chat:write", "files:read", "users:read"} | {
    f"{kind}:{right}" for kind in KINDS for right in ("history", "read")
}
PAGE_SIZE = 7


class Refusal(Exception):
    """The call is answered with `ok: false`."""

    def __init__(self, error, **fields):
        self.body = {"ok": False, "error": error, **fields}


def signed(body, *, secret=SECRET, age=0, kind="application/json"):
    sent = str(int(time.time() - age))
    digest = hmac.new(secret.encode(), b"v0:%s:%s" % (sent.encode(), body), "sha256").hexdigest()
    return {
        "content-type": kind,
        "x-slack-request-timestamp": sent,
        "x-slack-signature": f"v0={digest}",
    }


def check_content(arguments):
    blocks = arguments.get("blocks", [])
    if not arguments.get("text"):
        raise Refusal("no_text")
    if len(arguments["text"].encode()) > 4000:
        raise Refusal("msg_too_long")
    sections = [block["text"]["text"] for block in blocks if block["type"] == "section"]
    if len(blocks) > 50 or not all(0 < len(text) <= 3000 for text in sections):
        raise Refusal("invalid_blocks")


def page_of(name, items, arguments):
    start = int(arguments.get("cursor", 0))
    end = start + min(PAGE_SIZE, int(arguments["limit"]))
    cursor = str(end) if end < len(items) else ""
    return {name: items[start:end], "response_metadata": {"next_cursor": cursor}}


class FakeSlack:
    """One workspace with one app, whose events go to `hook_url` if that is set."""

    def __init__(self):
        self.rooms = {}  # Each room's messages are here by their `ts`.
        self.files = {}
        self.statuses = {}
        self.ephemeral = []
        self.calls = []
        self.scopes = set(SCOPES)
        self.is_revoked = False
        self.failures = {}  # A method's next calls get these: an error's name, 429 or "hang".
        self.sockets = []
        self.unacknowledged = set()
        self.hook_url = None
        self.is_delivering = True
        self._last_micros = 0
        self._tickets = set()
        self._deliver, self._deliveries = trio.open_memory_channel(10_000)

    async def start(self, nursery):
        serve = partial(trio.serve_tcp, self._serve_http, 0, host="127.0.0.1")
        [listener] = await nursery.start(serve)
        self.url = f"http://127.0.0.1:{listener.socket.getsockname()[1]}"
        serve = partial(trio_websocket.serve_websocket, self._serve_socket, "127.0.0.1", 0, None)
        self._socket_port = (await nursery.start(serve)).port
        nursery.start_soon(self._keep_delivering)

    def next_ts(self):
        self._last_micros = max(self._last_micros + 1, time.time_ns() // 1000)
        return "{}.{:06}".format(*divmod(self._last_micros, 10**6))

    def add_room(self, prefix):
        room = f"{prefix}{len(self.rooms)}{self.next_ts()[-6:]}"
        self.rooms[room] = {}
        return room

    def add_message(self, room, **fields):
        message = {"type": "message", "ts": self.next_ts()}
        message |= {name: value for name, value in fields.items() if value is not None}
        if thread := message.get("thread_ts"):
            parent = self.rooms[room][thread]
            parent.update(thread_ts=thread, latest_reply=message["ts"])
            message["parent_user_id"] = parent["user"]
        self.rooms[room][message["ts"]] = message
        self.send_event(room, message)
        if f"<@{BOT_USER}>" in message["text"] and not room.startswith("D"):
            self.send_event(room, {**message, "type": "app_mention"})
        return message["ts"]

    def edit(self, room, ts, text):
        message = self.rooms[room][ts]
        message.update(text=text, edited={"ts": f"{int(time.time())}.000000"})
        self.send_event(room, {"subtype": "message_changed", "message": dict(message)})

    def delete(self, room, ts):
        del self.rooms[room][ts]
        self.send_event(room, {"subtype": "message_deleted", "deleted_ts": ts})

    def press(self, room, user, ts, label):
        message = self.rooms[room][ts]
        rows = [block for block in message["blocks"] if block["type"] == "actions"]
        actions = [b for row in rows for b in row["elements"] if b["text"]["text"] == label]
        fields = {"user": {"id": user, "username": user[1:].lower()}, "channel": {"id": room}}
        self.send({"type": "block_actions", **fields, "message": dict(message), "actions": actions})

    def send_event(self, room, event):
        kind = "im" if room.startswith("D") else "channel"
        event = {"type": "message", "ts": self.next_ts(), **event}
        event |= {"channel": room, "channel_type": kind}
        self.send({"type": "event_callback", "event_id": f"Ev{self.next_ts()}", "event": event})

    def send(self, payload):
        if self.is_delivering and not self.is_revoked:
            self._deliver.send_nowait(payload)

    async def _keep_delivering(self):
        async with httpx2.AsyncClient(verify=False, trust_env=False) as client:
            async for payload in self._deliveries:
                is_press = payload.get("type") == "block_actions"
                with suppress(httpx2.HTTPError, trio_websocket.ConnectionClosed):
                    if self.hook_url:
                        body, kind = json.dumps(payload), "application/json"
                        if is_press:
                            body = urlencode({"payload": body})
                            kind = "application/x-www-form-urlencoded"
                        headers = signed(body.encode(), kind=kind)
                        await client.post(self.hook_url, content=body, headers=headers, timeout=3)
                    elif self.sockets:
                        self.unacknowledged.add(id := self.next_ts())
                        kind = "interactive" if is_press else "events_api"
                        envelope = {"envelope_id": id, "type": kind, "payload": payload}
                        await self.sockets[-1].send_message(json.dumps(envelope))

    async def _serve_socket(self, request):
        self._tickets.remove(request.path)  # Each URL works once.
        socket = await request.accept()
        with suppress(trio_websocket.ConnectionClosed):
            await socket.send_message('{"type": "hello"}')
            self.sockets.append(socket)
            try:
                while True:
                    self.unacknowledged.remove(
                        json.loads(await socket.get_message())["envelope_id"]
                    )
            finally:
                self.sockets.remove(socket)

    async def _serve_http(self, stream):
        connection = h11.Connection(h11.SERVER)
        with suppress(trio.BrokenResourceError, h11.RemoteProtocolError):
            while True:
                match event := connection.next_event():
                    case h11.NEED_DATA:
                        connection.receive_data(await stream.receive_some())
                    case h11.Request():
                        request, body = event, b""
                    case h11.Data():
                        body += event.data
                    case h11.EndOfMessage():
                        status, headers, data = await self._answer(request, body)
                        headers = [*headers.items(), ("content-length", str(len(data)))]
                        head = h11.Response(status_code=status, headers=headers)
                        parts = head, h11.Data(data), h11.EndOfMessage()
                        await stream.send_all(b"".join(map(connection.send, parts)))
                        connection.start_next_cycle()
                    case _:
                        return

    async def _answer(self, request, body):
        url = urlsplit(request.target.decode())
        token = dict(request.headers).get(b"authorization", b"").decode().removeprefix("Bearer ")
        if url.path in self.files:
            if token == TOKEN and "files:read" in self.scopes:
                return 200, {}, self.files[url.path]
            return 200, {"content-type": "text/html"}, b"<html>Sign in</html>"
        if not url.path.startswith("/api/"):
            return 404, {}, b""
        method = url.path.removeprefix("/api/")
        arguments = dict(parse_qsl(url.query))
        if body and not method.startswith(("conversations.", "users.")):  # Those ignore JSON.
            arguments = json.loads(body)
        self.calls.append(method)
        failure = self.failures[method].pop(0) if self.failures.get(method) else None
        if failure == 429:
            return 429, {"retry-after": "0.05"}, b'{"ok": false, "error": "ratelimited"}'
        try:
            if self.is_revoked:
                raise Refusal("token_revoked")
            if token != (APP_TOKEN if method == "apps.connections.open" else TOKEN):
                raise Refusal("invalid_auth")
            if failure not in (None, "hang"):
                raise Refusal(failure)
            answer = {"ok": True, **getattr(self, method.replace(".", "_"))(arguments)}
        except Refusal as refusal:
            answer = refusal.body
        if failure == "hang":  # The call has taken effect, but its answer never comes.
            await trio.sleep_forever()
        return 200, {"x-oauth-scopes": ",".join(self.scopes)}, json.dumps(answer).encode()

    def _room(self, id, scope):
        if scope not in self.scopes:
            raise Refusal("missing_scope", needed=scope)
        if id not in self.rooms:
            raise Refusal("channel_not_found")
        return self.rooms[id]

    def auth_test(self, arguments):
        return {"user": "tarry", "user_id": BOT_USER, "bot_id": BOT}

    def apps_connections_open(self, arguments):
        self._tickets.add(path := f"/link?ticket={self.next_ts()}")
        return {"url": f"ws://127.0.0.1:{self._socket_port}{path}"}

    def users_info(self, arguments):
        return {"user": {"profile": {"display_name": arguments["user"][1:].lower()}}}

    def users_conversations(self, arguments):
        kinds = arguments.get("types", "public_channel").split(",")
        rooms = [id for id in self.rooms if ("im" if id[0] == "D" else "public_channel") in kinds]
        return page_of("channels", [{"id": id} for id in rooms], arguments)

    def _history(self, arguments):
        scope = "im:history" if arguments["channel"][0] == "D" else "channels:history"
        hidden = () if arguments.get("include_all_metadata") == "true" else ("metadata",)
        return [
            {name: value for name, value in message.items() if name not in hidden}
            for ts, message in sorted(self._room(arguments["channel"], scope).items())
            if float(ts) > float(arguments["oldest"]) or ts == arguments.get("ts")
        ]

    def conversations_history(self, arguments):
        first = [m for m in self._history(arguments) if m.get("thread_ts") in (None, m["ts"])]
        return page_of("messages", first[::-1], arguments)

    def conversations_replies(self, arguments):
        messages = self._history(arguments)
        thread = [m for m in messages if m.get("thread_ts", m["ts"]) == arguments["ts"]]
        if not thread:
            raise Refusal("thread_not_found")
        return page_of("messages", thread, arguments)

    def chat_postMessage(self, arguments):
        self._room(room := arguments["channel"], "chat:write")
        check_content(arguments)
        kept = {name: arguments.get(name) for name in ("text", "blocks", "metadata", "thread_ts")}
        return {"channel": room, "ts": self.add_message(room, user=BOT_USER, bot_id=BOT, **kept)}

    def chat_update(self, arguments):
        message = self._room(arguments["channel"], "chat:write").get(arguments["ts"])
        if not message or message["user"] != BOT_USER:
            raise Refusal("cant_update_message" if message else "message_not_found")
        check_content(arguments)
        message["blocks"] = arguments.get("blocks", message.get("blocks", []))
        self.edit(arguments["channel"], arguments["ts"], arguments["text"])
        return {}

    def chat_postEphemeral(self, arguments):
        self._room(arguments["channel"], "chat:write")
        self.ephemeral.append((arguments["user"], arguments.get("thread_ts"), arguments["text"]))
        return {}

    def assistant_threads_setStatus(self, arguments):
        if arguments["thread_ts"] not in self._room(arguments["channel_id"], "chat:write"):
            raise Refusal("invalid_thread_ts")
        self.statuses[arguments["channel_id"]] = arguments["status"]
        return {}
