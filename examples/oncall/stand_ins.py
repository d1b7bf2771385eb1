"""Local stand-ins for GitHub, Alertmanager and the team's chat."""

import hmac
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx2

SECRETS = {
    "GITHUB_SECRET": "github-example",
    "ALERTMANAGER_TOKEN": "alertmanager-example",
    "HELPDESK_TOKEN": "helpdesk-example-0123456789abcdef",
    "ADA_TOKEN": "ada-example-0123456789abcdef012345",
}


def _post(url, body, headers):
    headers = {"Content-Type": "application/json", **headers}
    response = httpx2.post(url, content=body, headers=headers, timeout=30, trust_env=False)
    return response.raise_for_status().json()


def github_merges(host_url, number, title):
    pull_request = {"title": title, "merged": True}
    body = json.dumps({"action": "closed", "number": number, "pull_request": pull_request}).encode()
    signature = hmac.digest(SECRETS["GITHUB_SECRET"].encode(), body, "sha256").hex()
    headers = {
        "X-GitHub-Event": "pull_request",
        "X-GitHub-Delivery": f"delivery-{number}",
        "X-Hub-Signature-256": f"sha256={signature}",
    }
    return _post(f"{host_url}/hooks/github", body, headers)


def alertmanager_reports(host_url, service, status):
    labels = {"alertname": "HighErrorRate", "service": service}
    alert = {
        "status": status,
        "labels": labels,
        "fingerprint": "f1",
        "startsAt": "2027-01-05T09:00:00Z",
    }
    group = {"groupKey": service, "status": status, "groupLabels": labels, "alerts": [alert]}
    headers = {"Authorization": f"Bearer {SECRETS['ALERTMANAGER_TOKEN']}"}
    return _post(f"{host_url}/hooks/alertmanager", json.dumps(group).encode(), headers)


class Chat(HTTPServer):
    """Prints what is posted to it, once for each idempotency key. Answers 503 while `down`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _ChatHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/chat"
        self.messages = {}
        self.down = False
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def find(self, words):
        return next((text for text in list(self.messages.values()) if words in text), None)

    def handle_error(self, request, client_address):
        """A host that is killed hangs up in the middle of a request."""


class _ChatHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        reply = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        key, down = self.headers["Idempotency-Key"], self.server.down
        if not down and key not in self.server.messages:
            print(f"  chat | {reply['agent']}: {' '.join(reply['text'].split())}\n", end="")
            self.server.messages[key] = reply["text"]
        self.send_response(503 if down else 200)
        self.end_headers()

    def log_message(self, *arguments):
        """The story does the talking."""
