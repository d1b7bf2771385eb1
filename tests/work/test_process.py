"""Webhooks, approvals and replies through a real host's HTTP and command line."""

import json
import resource

import pytest

from tests.processes import HostProcess, wait_until
from tests.work.helpers import GUARDED, Chat, github_headers, install_rollback

HOOKS = """
[webhooks.github]
agent = "oncall"
scheme = "github"
secret = "s3cret"
filter = "event != 'ping'"
max_body_bytes = 500_000
"""


def deliver(host, body, delivery="d1", event="push", secret="s3cret", route="github", **options):
    headers = github_headers(secret, body, delivery, event)
    return host.post(f"/hooks/{route}", body, headers=headers, **options)


def test_each_kind_of_delivery_gets_its_status_and_only_good_ones_are_stored(tmp_path):
    large = json.dumps({"log": "x" * 400_000}).encode()
    with HostProcess(tmp_path, f'[agents.oncall]\nmodel = "offline"\n{HOOKS}') as host:
        refusals = [
            deliver(host, b"{}", secret="wrong"),
            host.post("/hooks/github", {}),  # With the host's own token.
            deliver(host, b"{}", route="gitlab"),
            deliver(host, b"{"),
            deliver(host, large * 2),
        ]
        assert [(each.status, each.body["code"]) for each in refusals] == [
            (401, "unauthorized"),
            (401, "unauthorized"),
            (404, "not_found"),
            (400, "invalid_input"),
            (413, "too_large"),
        ]
        assert deliver(host, b"{}", event="ping")[:2] == (200, {"filtered": True})
        assert host.history("oncall") == []
        answers = [deliver(host, large) for _ in range(2)]
        assert [(a.status, a.body["duplicate"]) for a in answers] == [(202, False), (202, True)]
        assert wait_until(lambda: host.history("oncall"))[0]["text"] == large.decode()


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_full_disk_gets_503_and_the_retry_is_the_same_write(tmp_path):
    with HostProcess(tmp_path, f'[agents.oncall]\nmodel = "offline"\n{HOOKS}') as host:
        assert deliver(host, b"{}", "before").status == 202
        unlimited = resource.prlimit(host.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(host.process.pid, resource.RLIMIT_FSIZE, (1, unlimited[1]))
        answer = deliver(host, b"[1]")
        assert (answer.status, answer.body["durable"]) == (503, False)
        assert answer.headers["Retry-After"]
        resource.prlimit(host.process.pid, resource.RLIMIT_FSIZE, unlimited)
        wait_until(lambda: deliver(host, b"[1]").status == 202)
        wait_until(lambda: host.receipt("oncall", "webhook:github:d1").get("reply"))
        assert [entry["text"] for entry in host.history("oncall")].count("[1]") == 1


def test_schedules_are_listed_on_the_admin_port_and_webhooks_can_have_their_own(tmp_path):
    config = f'hooks_listen = "127.0.0.1:0"\n[agents.oncall]\nmodel = "offline"\n{HOOKS}'
    config += '[schedules.leap]\nagent = "oncall"\ntext = "Hi."\ncron = "0 9 29 2 *"\n'
    with HostProcess(tmp_path, config) as host:
        assert "-02-29T09:00:00.000Z  leap" in host.tarry("schedules").stdout
        assert deliver(host, b"{}").status == 404
        host.url = json.loads((host.data_dir / "host.json").read_text())["hooksUrl"]
        assert deliver(host, b"{}").status == 202
        assert host.get("/approvals").status == 404


def test_an_operator_denies_a_call_and_sends_a_refused_reply_again(tmp_path):
    install_rollback(tmp_path, tmp_path / "ran")
    with Chat() as chat, HostProcess(tmp_path, GUARDED.format(chat=chat.url)) as host:
        chat.status = 410
        host.send("oncall", '/tool rollback {"version": "\\u001b[2J"}', wait=True)
        (approval,) = host.get("/approvals").body["approvals"]
        path = f"/approvals/{approval['id']}"
        assert host.post(path, {"decision": "approve"}, headers={}).status == 401
        assert host.post(path, {"decision": "yes"}).status == 400
        assert host.post("/approvals/nope", {"decision": "deny"}).status == 404
        listed = host.tarry("approvals").stdout
        assert approval["id"] in listed
        assert "\x1b" not in listed
        assert host.tarry("deny", approval["id"]).returncode == 0
        late = host.tarry("approve", approval["id"])
        assert (late.returncode, "was denied" in late.stderr) == (1, True)

        def failed():
            return [r["id"] for r in host.get("/replies").body["replies"] if r["state"] == "failed"]

        wait_until(lambda: len(failed()) == 3)
        request, *replies = failed()
        assert "HTTP 410" in host.tarry("replies").stdout
        chat.status = 200
        assert host.tarry("discard", request).returncode == 0
        assert host.tarry("resend", "--all").returncode == 0
        wait_until(lambda: not host.get("/replies").body["replies"])
        assert [body["id"] for body in chat.delivered] == replies
        assert chat.url not in host.log
    assert not (tmp_path / "ran").exists()


def test_check_fails_on_an_approve_entry_that_matches_no_tool(tmp_path):
    install_rollback(tmp_path, tmp_path / "ran")
    config = GUARDED.format(chat="http://chat.example").replace('["rollback"]', '["rolback"]')
    done = HostProcess(tmp_path, config).tarry("check")
    assert (done.returncode, "Did you mean 'rollback'?" in done.stderr) == (2, True)
