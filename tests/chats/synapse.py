"""A Synapse of the tests' own on loopback, and people who use it. Every call here blocks.

`TARRY_SYNAPSE_PYTHON` names the Python of an environment that has `matrix-synapse`.
"""

import hmac
import http.client
import json
import os
import socket
import subprocess
import tempfile
import uuid
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote, urlencode

import pytest

from tests.processes import PATIENCE_SECONDS, wait_until

NAME = "tarry.test"
CLIENT = "/_matrix/client/v3"
_SECRET = "only-for-tests"
_UNLIMITED = {"per_second": 100_000, "burst_count": 100_000}


class MatrixError(Exception):
    """Synapse has answered with an error."""


class Synapse:
    """Owns the server's process. It federates with nobody, and asks no key server."""

    def __init__(self, python, folder):
        self.folder = Path(folder)
        self._command = [python, "-m", "synapse.app.homeserver", "-c", "homeserver.yaml"]
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.process = None
        (self.folder / "signing.key").write_text(f"ed25519 test {'A' * 43}\n")
        (self.folder / "homeserver.yaml").write_text(json.dumps(self._config()))
        (self.folder / "log.yaml").write_text('{"version": 1, "root": {"level": "ERROR"}}')

    def _config(self):
        listener = {"port": self.port, "bind_addresses": ["127.0.0.1"], "type": "http"}
        return {
            "server_name": NAME,
            "listeners": [{**listener, "resources": [{"names": ["client"]}]}],
            "database": {"name": "sqlite3", "args": {"database": "synapse.db"}},
            "log_config": "log.yaml",
            "signing_key_path": "signing.key",
            "media_store_path": "media",
            "report_stats": False,
            "trusted_key_servers": [],
            "federation_domain_whitelist": [],
            "registration_shared_secret": _SECRET,
            "macaroon_secret_key": _SECRET,
            "bcrypt_rounds": 4,
            "rc_message": _UNLIMITED,
            "rc_room_creation": _UNLIMITED,
            "rc_joins": {"local": _UNLIMITED},
            "rc_joins_per_room": _UNLIMITED,
            "rc_invites": dict.fromkeys(["per_room", "per_user", "per_issuer"], _UNLIMITED),
        }

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(self._command, cwd=self.folder, stdout=log, stderr=log)
        wait_until(self._is_up, 3 * PATIENCE_SECONDS)

    def _is_up(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with suppress(OSError):
            return self.request("GET", "/_matrix/client/versions")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def request(self, method, path, body=None, headers=None):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection = http.client.HTTPConnection("127.0.0.1", self.port, 2 * PATIENCE_SECONDS)
        with closing(connection):
            connection.request(method, path, data, headers or {})
            response = connection.getresponse()
            answer = json.loads(response.read())
        if response.status != 200:
            raise MatrixError(f"{method} {path}: {response.status} {answer}")
        return answer

    def new_user(self, name, *, is_admin=False):
        """Register someone whose display name is `name`, under an id that nobody else has."""
        path, login = "/_synapse/admin/v1/register", f"{name.lower()}-{uuid.uuid4().hex[:8]}"
        nonce = self.request("GET", path)["nonce"]
        signed = "\0".join([nonce, login, _SECRET, "admin" if is_admin else "notadmin"])
        body = {
            "nonce": nonce,
            "username": login,
            "displayname": name,
            "password": _SECRET,
            "admin": is_admin,
            "mac": hmac.digest(_SECRET.encode(), signed.encode(), "sha1").hex(),
        }
        answer = self.request("POST", path, body)
        return User(self, answer["user_id"], answer["access_token"])


class User:
    """An account, and what a client does with it."""

    def __init__(self, server, id, token):
        self.server, self.id, self.token = server, id, token

    def request(self, method, path, body=None, **headers):
        return self.server.request(
            method, path, body, {"Authorization": f"Bearer {self.token}", **headers}
        )

    def call(self, method, *path, body=None, **query):
        segments = "/".join(quote(each, safe="") for each in path)
        return self.request(method, f"{CLIENT}/{segments}?{urlencode(query)}", body)

    def log_in_again(self):
        """The token of a new device."""
        who = {"type": "m.id.user", "user": self.id}
        body = {"type": "m.login.password", "identifier": who, "password": _SECRET}
        return self.call("POST", "login", body=body)["access_token"]

    def create_room(self, **options):
        return self.call("POST", "createRoom", body=options)["room_id"]

    def invite(self, room, user):
        self.call("POST", "rooms", room, "invite", body={"user_id": user.id})

    def join(self, room):
        self.call("POST", "rooms", room, "join", body={})

    def send(self, room, content, kind="m.room.message", transaction=None):
        path = ["rooms", room, "send", kind, transaction or uuid.uuid4().hex]
        return self.call("PUT", *path, body=content)["event_id"]

    def say(self, room, text, **options):
        return self.send(room, text_content(text, **options))

    def react(self, room, id, key):
        relation = {"rel_type": "m.annotation", "event_id": id, "key": key}
        return self.send(room, {"m.relates_to": relation}, "m.reaction")

    def edit(self, room, id, text):
        relation = {"rel_type": "m.replace", "event_id": id}
        new = {"m.new_content": text_content(text), "m.relates_to": relation}
        return self.send(room, text_content(f"* {text}") | new)

    def redact(self, room, id):
        self.call("PUT", "rooms", room, "redact", id, uuid.uuid4().hex, body={})

    def upload(self, media_type, data):
        path, headers = "/_matrix/media/v3/upload", {"Content-Type": media_type}
        return self.request("POST", path, data, **headers)["content_uri"]

    def messages_of(self, room, sender):
        """The events of all that someone has said in a room, oldest first."""
        only = json.dumps({"types": ["m.room.message"], "senders": [sender.id]})
        query, events = {"dir": "f", "limit": 1000, "filter": only}, []
        while True:
            page = self.call("GET", "rooms", room, "messages", **query)
            events += page["chunk"]
            if len(page["chunk"]) < query["limit"]:
                return events
            query["from"] = page["end"]


def text_content(text, *, mention=None, thread=None, to=None):
    """A message as today's clients send it. `mention` is a `User`."""
    content = {"msgtype": "m.text", "body": text, "m.mentions": {}}
    if mention:
        content["m.mentions"] = {"user_ids": [mention.id]}
    relation = {"m.in_reply_to": {"event_id": to or thread}} if to or thread else {}
    if thread:
        relation |= {"rel_type": "m.thread", "event_id": thread, "is_falling_back": not to}
    return content | ({"m.relates_to": relation} if relation else {})


def host_config(bot):
    """The TOML of a host whose offline agent `a` is behind a bot."""
    return (
        '[agents.a]\nmodel = "offline"\n'
        f'[chats.team]\nplatform = "matrix"\nagent = "a"\nurl = "{bot.server.url}"\n'
        f'token = "{bot.token}"\nallow = ["@*:{NAME}"]\n'
    )


@contextmanager
def running_synapse():
    python = os.environ.get("TARRY_SYNAPSE_PYTHON")
    if not python:
        leave = pytest.fail if os.environ.get("TARRY_REQUIRE_SYNAPSE") else pytest.skip
        leave("TARRY_SYNAPSE_PYTHON does not name a Python that has matrix-synapse")
    with tempfile.TemporaryDirectory() as folder:
        server = Synapse(os.path.abspath(python), folder)
        try:
            server.start()
            yield server
        finally:
            if server.process:
                server.kill()
