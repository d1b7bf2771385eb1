import hmac
import json
import math
import threading
from contextlib import asynccontextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import attrs
import trio

import tarry
from tarry.actors.ports import PostError
from tarry.testing import MemoryStore, open_test_host
from tarry.testing.memory import MemoryPoster

CHAT = "https://chat.example/hook/s3cret"


@attrs.define
class Sink(MemoryPoster):
    """Answers each URL with its scripted errors, and then with success."""

    errors: dict = attrs.Factory(dict)
    attempts: list = attrs.Factory(list)
    seconds: float = 0.0

    async def post(self, url, body, headers):
        self.attempts.append((trio.current_time(), headers.get("Idempotency-Key")))
        await trio.sleep(self.seconds)
        if error := next(self.errors.get(url, iter(())), None):
            raise error if isinstance(error, PostError) else PostError(f"HTTP {error}", error)
        await super().post(url, body, headers)


def new_store(**options):
    return MemoryStore(poster=Sink(), **options)


def config(model="offline", *, webhooks=None, schedules=None, **agent):
    agents = {"oncall": tarry.AgentConfig(model=model, **agent)}
    return tarry.Config(agents=agents, webhooks=webhooks or {}, schedules=schedules or {})


@asynccontextmanager
async def crashing(settings, store):
    """A host that stops dead at the end of the block."""
    with trio.CancelScope() as scope:
        async with open_test_host(settings, store) as host:
            yield host
            scope.cancel()
            await trio.sleep(math.inf)


def texts(store):
    return [post.body["text"] for post in store.posts]


async def writes(host, address="oncall"):
    return [entry for entry in await host.history(address) if entry.write_id]


def alerts(host):
    return [alert.kind for alert in host.status().alerts]


def github_headers(secret, body, delivery="d1", event="push"):
    return {
        "Content-Type": "application/json",
        "X-GitHub-Delivery": delivery,
        "X-GitHub-Event": event,
        "X-Hub-Signature-256": f"sha256={hmac.digest(secret.encode(), body, 'sha256').hex()}",
    }


GUARDED = """
[agents.oncall]
model = "offline"
tools = ["ops:rollback"]
approve = ["rollback"]
reply_url = "{chat}"
"""


def install_rollback(folder, record):
    (folder / "ops.py").write_text(
        "def rollback(version: str) -> str:\n"
        f"    with open({str(record)!r}, 'a') as file:\n"
        "        print(version, file=file)\n"
        "    return 'rolled back'\n"
    )


class Chat(ThreadingHTTPServer):
    """A real server on loopback, which answers every post with `status` and `answer`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _ChatHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/s3cret"
        self.status, self.paths, self.delivered = 200, [], []
        self.answer, self.answer_headers, self.headers = b"", {}, []
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _ChatHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.paths.append(self.path)
        self.server.headers.append(self.headers)
        if (status := self.server.status) == 200:
            self.server.delivered.append(body)
        self.send_response(status)
        for name, value in self.server.answer_headers.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):  # The host hangs up on a long answer.
            self.wfile.write(self.server.answer)

    def log_message(self, *arguments):
        pass
