"""A real `tarry run` in a folder of its own, for tests.

with HostProcess(tmp_path, CONFIG) as host:      # Started, and killed at the end.
    answer = host.send("oncall", "hello", id="1")    # .status, .body, .headers
    host.kill()
    host.start()
    assert host.tarry("status").returncode == 0
"""

import http.client
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

TARRY = [sys.executable, "-P", "-m", "tarry"]
OFFLINE = '[agents.oncall]\nmodel = "offline"\n'
PATIENCE_SECONDS = 30


class Answer(NamedTuple):
    status: int
    body: Any  # Parsed if it is JSON, and otherwise text.
    headers: http.client.HTTPMessage


def wait_until(condition, seconds=PATIENCE_SECONDS):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {condition}"
        time.sleep(0.01)
    return value


def run_tarry(folder, *arguments, env=None, **options):
    """Run a command to its end. The result has `returncode`, `stdout` and `stderr`."""
    return subprocess.run(
        [*TARRY, *map(str, arguments)],
        cwd=folder,
        env=_environment(env),
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE_SECONDS,
        **options,
    )


def _environment(extra):
    inherited = {key: value for key, value in os.environ.items() if key != "TARRY_TOKEN"}
    return {**inherited, **(extra or {})}


class HostProcess:
    """`config` is the TOML after `[host]` and its `listen`, so it may begin with host keys."""

    def __init__(self, folder, config=OFFLINE, *, env=None):
        self.folder = Path(folder)
        self.data_dir = self.folder / ".tarry"
        self.env = env or {}
        self.process = None
        self.folder.mkdir(parents=True, exist_ok=True)
        self.configure(config)

    def __enter__(self):
        return self if self.process else self.start()

    def __exit__(self, *error):
        self.kill()

    def configure(self, config):
        (self.folder / "tarry.toml").write_text(f'[host]\nlisten = "127.0.0.1:0"\n{config}')

    def start(self, *arguments, command=TARRY, **popen_options):
        """Returns once the host is listening. It gets a new port each time."""
        with (self.folder / "host.log").open("ab") as log:
            self.process = subprocess.Popen(
                [*command, "run", *arguments],
                cwd=self.folder,
                env=_environment(self.env),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **popen_options,
            )
        try:
            self.url = wait_until(self._find_url)
        except BaseException:
            self.kill()
            raise
        self.token = self.env.get("TARRY_TOKEN") or (self.data_dir / "token").read_text().strip()
        return self

    def _find_url(self):
        assert self.process.poll() is None, f"the host has exited:\n{self.log}"
        with suppress(FileNotFoundError):
            found = json.loads((self.data_dir / "host.json").read_text())
            return found["pid"] == self.process.pid and found["url"]

    def stop(self, signal_number=signal.SIGTERM):
        """Returns the exit status."""
        self.process.send_signal(signal_number)
        return self.process.wait(2 * PATIENCE_SECONDS)

    def kill(self):
        self.stop(signal.SIGKILL)

    @property
    def log(self):
        return (self.folder / "host.log").read_text()

    def tarry(self, *arguments, **options):
        return run_tarry(self.folder, *arguments, **{"env": self.env, **options})

    def connect(self):
        """A connection to keep alive, for `request(..., connection=)`."""
        return http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=PATIENCE_SECONDS)

    def request(self, method, path, body=None, *, headers=None, connection=None):
        """`body` goes as JSON unless it is bytes. `headers` replace the token's header."""
        if connection is None:
            with closing(self.connect()) as fresh:
                return self.request(method, path, body, headers=headers, connection=fresh)
        if headers is None:
            headers = {"Authorization": f"Bearer {self.token}"}
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection.request(method, path, data, headers)
        response = connection.getresponse()
        text = response.read().decode()
        is_json = response.headers.get_content_type() == "application/json"
        return Answer(response.status, json.loads(text) if is_json else text, response.headers)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, body=None, **options):
        return self.request("POST", path, body, **options)

    def send(self, address, text, *, wait=False, connection=None, **fields):
        path = f"/agents/{quote(address, safe='')}/messages{'?wait=true' if wait else ''}"
        return self.post(path, {"text": text, **fields}, connection=connection)

    def receipt(self, address, id):
        return self.get(f"/agents/{quote(address, safe='')}/messages/{quote(id, safe='')}").body

    def history(self, address):
        """Every entry, as JSON."""
        entries = []
        path = f"/agents/{quote(address, safe='')}/history?after="
        while page := self.get(f"{path}{entries[-1]['seq'] if entries else 0}").body["entries"]:
            entries += page
        return entries

    def mode(self):
        return self.get("/hostmode").body


def host_with_own_tool(folder, module, name):
    """A host whose agent `a` gets a tool from a plugin, so that it runs in the host's process."""
    info = folder / "own_tool-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: own-tool\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[tarry.plugins]\nown = own_tool:plugin\n")
    (folder / "own_tool.py").write_text(
        f"from tarry.plugin import Parts, function_tool\nfrom {module} import {name}\n"
        f"def plugin(context): return Parts(tools={{'a': [function_tool({name})]}})\n"
    )
    config = '[agents.a]\nmodel = "offline"\n[plugins.own]\n'
    return HostProcess(folder, config, env={"PYTHONPATH": str(folder)})
