"""CPU for each streamed token, with 100 answers at once of 300 tokens at 50 a second."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager

from benchmarks.certificate import write_certificate
from benchmarks.report import Figure, show
from benchmarks.running import ROOT, peers_python

STREAMS, TOKENS, TOKENS_A_SECOND = 100, 300, 50
APIS = {"chat": "Chat Completions", "responses": "Responses", "messages": "Messages"}


@contextmanager
def provider(certificate):
    module = "benchmarks.subjects.stream_server"
    command = [sys.executable, "-m", module, str(TOKENS_A_SECOND), *certificate]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


def microseconds_a_token(subject, api, url, trusted):
    python = sys.executable if subject == "tarry" else peers_python()
    arguments = [subject, api, url, str(STREAMS), str(TOKENS)]
    command = [python, "-m", "benchmarks.subjects.read_streams", *arguments]
    environment = os.environ | {"SSL_CERT_FILE": str(trusted), "no_proxy": "*"}
    return float(subprocess.check_output(command, cwd=ROOT, env=environment))


def measure():
    with tempfile.TemporaryDirectory() as folder:
        certificate = write_certificate(folder)
        for transport, files in (("without TLS", ()), ("with TLS", certificate)):
            with provider(files) as url:
                theirs = {
                    api: microseconds_a_token("agents_sdk", api, url, certificate[0])
                    for api in ("chat", "responses")
                }
                for api, name in APIS.items():
                    ours = microseconds_a_token("tarry", api, url, certificate[0])
                    nearest = api if api in theirs else "chat"  # The SDK has no Messages client.
                    peer = f"Agents SDK, {APIS[nearest]}"
                    work = f"CPU for a streamed token, {name}, {transport}"
                    yield Figure(work, ours, "µs", theirs[nearest], peer, "under 0.1×")


if __name__ == "__main__":
    show(__doc__, measure())
