"""examples/fastapi under uvicorn, killed in mid-turn."""

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlencode

EXAMPLE = Path(__file__).parents[2] / "examples" / "fastapi"
# It restarts the server once. Forking spares the second server the imports, which are slow.
SUPERVISOR = """
import os, sys, uvicorn, chat_app
for _ in range(2):
    if not (pid := os.fork()):
        uvicorn.run(chat_app.app, fd=int(sys.argv[1]), log_level="warning")
        os._exit(0)
    print(pid, flush=True)
    os.waitpid(pid, 0)
"""


@contextmanager
def supervisor(folder, listener):
    with subprocess.Popen(
        [sys.executable, "-c", SUPERVISOR, str(listener.fileno())],
        cwd=folder,
        env=os.environ | {"MODEL": "offline", "TOOL_SECONDS": "0.5", "PYTHONPATH": str(EXAMPLE)},
        pass_fds=[listener.fileno()],
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def talk(listener, id, text):
    with closing(http.client.HTTPConnection(*listener.getsockname(), timeout=30)) as client:
        client.request("POST", f"/chats/ann?{urlencode({'id': id, 'text': text})}")
        for line in client.getresponse():
            if line.strip():
                yield json.loads(line.removeprefix(b"data: "))


def test_a_turn_that_is_killed_gives_its_typed_answer_after_a_restart(tmp_path):
    assert len((EXAMPLE / "chat_app.py").read_text().splitlines()) < 60
    request = "1", '/tool track_order {"number": 7}'
    with socket.create_server(("127.0.0.1", 0)) as listener, supervisor(tmp_path, listener) as it:
        first = int(it.stdout.readline())
        assert {"event": "ToolStarted"} in talk(listener, *request)  # It reads no further.
        os.kill(first, signal.SIGKILL)
        second = int(it.stdout.readline())
        *_, last = talk(listener, *request)
        assert last == {"answer": {"text": "offline", "needs_a_person": False}}
        shown = (EXAMPLE / "README.md").read_text().splitlines()
        assert list(talk(listener, "readme", request[1])) == [
            json.loads(line.removeprefix("data: ")) for line in shown if line.startswith("data: ")
        ]
        answer = {"text": "Hi", "needs_a_person": True}
        lines = list(talk(listener, "2", json.dumps(answer)))
        assert lines == [{"text": json.dumps(answer)}, {"answer": answer}]
        os.kill(second, signal.SIGTERM)
        assert it.wait(30) == 0
