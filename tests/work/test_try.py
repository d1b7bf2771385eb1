"""`tarry try` needs no host, key or secret, and `tarry check` wants a place for pages."""

import gzip
import json

import pytest

from tests.processes import run_tarry

CONFIG = """
[agents.oncall]
model = "anthropic:NAME"
api_key = "${NO_SUCH_KEY}"
tools = ["no_such_module:tool"]

[webhooks.in]
agent = "oncall"
scheme = "standard"
secret = "${NO_SUCH_SECRET}"
filter = "event == 'issues'"
address = "issue-{{ body.number }}"
text = "Opened: {{ body.title }}"
urgent = "body.number > 5"
"""
ISSUE = '{"number": 7, "title": "Café"}'
EVENT = ("-H", "X-GitHub-Event: issues")


def try_it(folder, data, *arguments, webhook="in"):
    (folder / "tarry.toml").write_text(CONFIG)
    (folder / "payload").write_bytes(data)
    return run_tarry(folder, "try", webhook, "payload", *arguments)


@pytest.mark.parametrize(
    "data", [ISSUE.encode(), ISSUE.encode("utf-16"), gzip.compress(ISSUE.encode(), mtime=0)]
)
def test_it_shows_the_address_and_the_text_and_stores_nothing(tmp_path, data):
    done = try_it(tmp_path, data, *EVENT)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines() == [
        "The delivery would reach its agent.",
        "address: oncall:issue-7",
        "urgent: yes",
        "text: Opened: Café",
    ]
    assert not (tmp_path / ".tarry").exists()


@pytest.mark.parametrize(
    ("body", "headers", "status", "outcome", "failed"),
    [
        (ISSUE, (), 0, "filtered", []),
        ("{}", EVENT, 1, "unrouted", ["address"]),
        ('{"number": 1}', EVENT, 1, "delivered", ["text"]),
    ],
)
def test_it_names_what_fails(tmp_path, body, headers, status, outcome, failed):
    done = try_it(tmp_path, body.encode(), "--json", *headers)
    found = json.loads(done.stdout)
    assert (done.returncode, found["outcome"], list(found["failures"])) == (status, outcome, failed)


@pytest.mark.parametrize(
    ("webhook", "data", "arguments", "words"),
    [
        ("out", b"{}", (), "The webhooks are: in."),
        ("in", b"", (), "the body is empty"),
        ("in", b"{}", ("-H", "no colon"), "'NAME: VALUE'"),
    ],
)
def test_bad_input_is_named(tmp_path, webhook, data, arguments, words):
    done = try_it(tmp_path, data, *arguments, webhook=webhook)
    assert done.returncode != 0 and words in done.stderr


@pytest.mark.parametrize(
    ("page_to", "status"), [("", 2), ('page_to = "https://chat.example/x"', 0)]
)
def test_check_fails_for_pages_that_have_nowhere_to_go(tmp_path, page_to, status):
    hook = '[webhooks.in]\nagent = "a:1"\nscheme = "bearer"\nsecret = "s3cret"\nurgent = true'
    (tmp_path / "tarry.toml").write_text(f'[agents.a]\nmodel = "offline"\n{page_to}\n{hook}')
    done = run_tarry(tmp_path, "check")
    assert done.returncode == status
    assert ("Set agents.a.page_to" in done.stderr) == bool(status)
