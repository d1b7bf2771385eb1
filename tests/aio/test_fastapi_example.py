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


@contextmanager
def server(folder, listener):
    options = ["--app-dir", EXAMPLE, "--fd", str(listener.fileno()), "--log-level", "warning"]
    with subprocess.Popen(
        [sys.executable, "-m", "uvicorn", "chat_app:app", *options],
        cwd=folder,
        env=os.environ | {"MODEL": "offline"},
        pass_fds=[listener.fileno()],
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def talk(listener, id, text):
    with closing(http.client.HTTPConnection(*listener.getsockname(), timeout=30)) as client:
        client.request("POST", f"/chats/ann?{urlencode({'id': id, 'text': text})}")
        for line in client.getresponse():
            if line.strip():
                yield json.loads(line.removeprefix(b"data: "))


def test_a_turn_that_is_killed_gives_its_typed_answer_after_a_restart(tmp_path):
    assert len((EXAMPLE / "chat_app.py").read_text().splitlines()) < 60
    request = "1", '/tool track_order {"number": 7}'
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with server(tmp_path, listener):
            assert {"event": "ToolStarted"} in talk(listener, *request)  # It reads no further.
        with server(tmp_path, listener) as process:
            *_, last = talk(listener, *request)
            assert set(last.get("answer", ())) == {"text", "needs_a_person"}, last
            answer = {"text": "Hi", "needs_a_person": True}
            lines = list(talk(listener, "2", json.dumps(answer)))
            assert lines == [{"text": json.dumps(answer)}, {"answer": answer}]
            process.terminate()
            assert process.wait(30) in (0, -signal.SIGTERM)
