"""`examples/oncall` behind the real Alertmanager. The test waits out the 30 s before a page."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import httpx2
import pytest

from tests.processes import HostProcess, wait_until
from tests.work.helpers import Chat

EXAMPLE = Path(__file__).parents[2] / "examples" / "oncall"
SECRET_NAMES = ("GITHUB_SECRET", "ALERTMANAGER_TOKEN", "HELPDESK_TOKEN", "ADA_TOKEN")
SECRETS = {name: f"{name.lower()}-0123456789abcdef0123456789" for name in SECRET_NAMES}


@pytest.fixture
def program():
    found = shutil.which("prometheus-alertmanager") or shutil.which("alertmanager")
    if not found:
        is_required = os.environ.get("TARRY_REQUIRE_ALERTMANAGER") == "1"
        (pytest.fail if is_required else pytest.skip)("Alertmanager is not installed")
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def example_host(folder, chat, model):
    """The example with another model, on a port that it keeps across a restart."""
    host = HostProcess(folder, env=SECRETS | {"CHAT_WEBHOOK": chat.url})
    shutil.copy(EXAMPLE / "oncall_tools.py", folder)
    config = (EXAMPLE / "tarry.toml").read_text().replace(":8765", f":{free_port()}")
    (folder / "tarry.toml").write_text(config.replace('model = "offline"', model))
    return host


@contextmanager
def alertmanager(program, folder, hosts):
    """Gives a function that reports the alert as firing or as resolved."""
    proof = {"authorization": {"credentials": SECRETS["ALERTMANAGER_TOKEN"]}}
    hooks = [{"url": f"{host.url}/hooks/alertmanager", "http_config": proof} for host in hosts]
    waits = {"group_wait": "0s", "group_interval": "1s", "repeat_interval": "2s"}
    config = {
        "route": {"receiver": "tarry", "group_by": ["alertname", "service"], **waits},
        "receivers": [{"name": "tarry", "webhook_configs": hooks}],
    }
    (folder / "alertmanager.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    options = [
        f"--config.file={folder / 'alertmanager.yml'}",
        f"--storage.path={folder / 'alertmanager'}",
        f"--web.listen-address={address}",
        "--cluster.listen-address=",
    ]

    def report(*, is_firing):
        alert = {"labels": {"alertname": "HighErrorRate", "service": "checkout"}}
        ending = {} if is_firing else {"endsAt": datetime.now(UTC).isoformat()}
        with suppress(httpx2.ConnectError):  # It may not be listening yet.
            url = f"http://{address}/api/v2/alerts"
            return httpx2.post(url, json=[alert | ending], trust_env=False).raise_for_status()

    with subprocess.Popen([program, *options]) as process:
        try:
            yield report
        finally:
            process.kill()


def pages_in(chat):
    posts = [body for body in list(chat.delivered) if body.get("kind") == "page"]
    return {page["id"]: page for body in posts for page in body["data"]["pages"]}


def test_every_page_of_a_flapping_alert_reaches_the_chat(program, tmp_path):
    with ExitStack() as stack:
        provider, *chats = (stack.enter_context(Chat()) for _ in range(3))
        provider.status = 503
        dead_model = f'model = "openai:m"\napi_key = "none"\nbase_url = "{provider.url}"'
        models = {"dead": dead_model, "spent": 'model = "offline"\ndaily_tokens = 1'}
        hosts = [
            stack.enter_context(example_host(tmp_path / name, chat, model))
            for (name, model), chat in zip(models.items(), chats, strict=True)
        ]
        report = stack.enter_context(alertmanager(program, tmp_path, hosts))
        for count, is_firing in enumerate([True, False, True, False], 1):
            wait_until(lambda is_firing=is_firing: report(is_firing=is_firing))
            for host in hosts:
                wait_until(lambda h=host, n=count: h.get("/status").body["counters"]["writes"] == n)
        for host in hosts:
            host.kill()
            host.start()
        wait_until(lambda: all(len(pages_in(chat)) == 2 for chat in chats), seconds=90)
    for chat, reason in zip(chats, ["is failing", "daily_tokens"], strict=True):
        for page in pages_in(chat).values():
            assert page["address"] == "oncall:incident-checkout"
            assert page["source"] == "webhook:alertmanager"
            assert reason in page["why"] and "checkout" in page["excerpt"]
