"""`tarry chat` at a pseudo-terminal, against a real host."""

import io
import os
import re
import select
import signal
import subprocess
import sys
import termios
import threading
from contextlib import contextmanager

import attrs
import pytest
from rich.console import Console

from tarry.cli import chat
from tarry.messages.history import Reply
from tarry.messages.stream import TextDelta
from tests.serving.conftest import CONFIG, make_host

WRITER = "a-secret-that-may-not-approve"
MORE = f"""
[agents.careful]
model = "offline"
tools = ["serving_tools:hold"]
approve = ["hold"]
[tokens.writer]
secret = "{WRITER}"
may = ["send", "read"]
"""


@pytest.fixture(scope="module")
def process(tmp_path_factory):
    with make_host(tmp_path_factory.mktemp("chat"), CONFIG + MORE) as process:
        yield process


@attrs.define
class Terminal:
    """The person's side of a chat."""

    fd: int
    child: subprocess.Popen
    unread: str = ""

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def read_to(self, text):
        while text not in self.unread:
            assert select.select([self.fd], [], [], 30)[0], self.unread
            self.unread += os.read(self.fd, 65536).decode(errors="replace")
        before, _, self.unread = self.unread.partition(text)
        return before

    def echoes(self):
        return bool(termios.tcgetattr(self.fd)[3] & termios.ECHO)


@contextmanager
def chatting(process, address):
    ours, theirs = os.openpty()
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "tarry", "chat", address],
        cwd=process.folder,
        env=os.environ | {"TARRY_TOKEN": WRITER, "TERM": "xterm", "COLUMNS": "80"},
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        # A suite that runs in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        try:
            terminal = Terminal(ours, child)
            terminal.read_to("> ")
            yield terminal
        finally:
            child.kill()
            os.close(ours)
            os.close(theirs)


def test_a_line_typed_during_a_turn_is_sent_after_it_and_the_echo_returns(process):
    with chatting(process, "oncall:typing") as terminal:
        terminal.type('/tool hold {"until": "go"}\n')
        terminal.read_to("calls hold")
        terminal.type("typed ahead\n")
        (process.folder / "go").touch()
        assert "typed ahead" not in terminal.read_to("got: ")
        terminal.read_to("[offline model] typed ahead")
        terminal.read_to("> ")
        terminal.type('/tool hold {"until": "never"}\n')
        terminal.read_to("calls hold")
        assert not terminal.echoes()
        terminal.child.terminate()
        assert terminal.child.wait(30) == 128 + signal.SIGTERM
        assert terminal.echoes()


def test_the_question_loses_no_message_and_names_the_command_for_an_approver(process):
    call = '/tool hold {"until": "."}\n'
    with chatting(process, "careful") as terminal:
        terminal.type(call + "yes typed ahead\n")
        (id,) = re.findall(r"Its id is (\w+)", terminal.read_to("Run it?"))
        terminal.type("What is this?\n")
        assert "That was not sent" in terminal.read_to("Run it?")
        terminal.type("y\n")
        terminal.read_to(f"an approver to run `tarry approve {id}`")
        terminal.read_to("[offline model] yes typed ahead")
        terminal.read_to("> ")
        terminal.type(call.replace(".", ".."))
        terminal.read_to("for later: ")
        terminal.type("x")
        terminal.read_to("x")
        for _ in range(10):  # Python's readline misses a signal that comes as it takes a key.
            terminal.child.send_signal(signal.SIGINT)
            if select.select([terminal.fd], [], [], 3)[0]:
                break
        terminal.read_to("\n")


def test_no_redraw_comes_in_the_middle_of_a_print(monkeypatch):
    redrawn, overlaps = threading.Event(), []

    class Watched(chat.ModelText):
        def __rich_console__(self, console, options):
            if self.is_growing:
                redrawn.set()
            else:
                redrawn.clear()
                overlaps.append(redrawn.wait(0.25))
            yield from super().__rich_console__(console, options)

    monkeypatch.setattr(chat, "ModelText", Watched)
    monkeypatch.setenv("TERM", "xterm")
    console = Console(file=io.StringIO(), force_terminal=True)
    chat.show_turn(console, [TextDelta("Hi"), Reply("r", "oncall", "Hi", ())])
    assert overlaps == [False]
