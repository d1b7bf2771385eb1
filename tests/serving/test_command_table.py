"""One table of commands, as each way of reaching a host meets it."""

import json
import subprocess
import sys
from functools import partial

import jsonschema
import pytest

from tarry import AgentConfig, Config, ConfigError, InvalidInputError
from tarry.client import OLDER_ROUTES
from tarry.commands.table import RESERVED_NAMES, RESERVED_PATHS
from tarry.plugin import Command, Parts
from tarry.testing import open_test_host
from tests.processes import HostProcess, wait_until
from tests.serving import notes_plugin, reference
from tests.serving.helpers import websocket
from tests.work.helpers import GUARDED, Chat, install_rollback

CONFIG = Config(agents={"a": AgentConfig(model="offline")})
WORK = """
[schedules.leap]
agent = "oncall"
text = "Hi."
cron = "0 9 29 2 *"
[webhooks.broken]
agent = "oncall"
scheme = "bearer"
secret = "0123456789abcdef"
address = "{{ body.absent }}"
"""


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """A host with the notes plugin, and with something in each of its lists."""
    folder = tmp_path_factory.mktemp("busy")
    install_rollback(folder, folder / "ran")
    with Chat() as chat:
        chat.status = 410
        config = GUARDED.format(chat=chat.url) + WORK + notes_plugin.CONFIG
        with HostProcess(folder, config, env=notes_plugin.install(folder / "site")) as host:
            host.send("oncall:fuzz", '/tool rollback {"version": "1"}', id="first", wait=True)
            host.post("/hooks/broken", {}, headers={"Authorization": "Bearer 0123456789abcdef"})
            wait_until(lambda: host.get("/replies").body["replies"])
            yield host


async def test_a_plugins_command_is_the_same_over_http_the_websocket_and_the_cli(busy, tarry):
    note = {"text": "007", "timesRead": 2, "tags": ["a", "b"]}
    assert busy.post("/commands/notes.add", {"noteId": "a/1", **note}).body == note
    assert busy.get("/notes/a%2F1").body == note
    assert busy.get("/notes?tag=a&tag=b").body == {"a/1": note}
    async with websocket(busy) as ws:
        assert (await ws.call("notes.get", noteId="a/1"))["data"] == note
    arguments = "noteId=2", "text=007", "timesRead=2", 'tags:=["a", "b"]'
    assert tarry(busy.folder, "call", "notes.add", *arguments).json == note
    assert "Keep a note." in tarry(busy.folder, "call").out
    for id in ("a/1", "2"):
        assert busy.request("DELETE", f"/notes/{id}").status == 200
    assert busy.get("/notes/2").body == {"error": "There is no such note.", "code": "not_found"}


async def test_python_gets_the_result_itself_and_the_same_checks():
    async with open_test_host(CONFIG, plugins={"notes": notes_plugin.notes}) as host:
        note = await host.command("notes.add", note_id="1", text="x", times_read=3)
        assert note == notes_plugin.Note("x", 3)
        receipt = await host.command("message.send", address="a", text="Hi", wait=True)
        assert receipt.ending == "replied"
        with pytest.raises(InvalidInputError, match="timesRead"):
            await host.command("notes.add", note_id="1", text="x", times_read="many")
        with pytest.raises(InvalidInputError, match=r"no command 'notes\.ad'.*notes\.add"):
            await host.command("notes.ad")


def test_bad_input_to_a_command_is_refused_with_its_cause(busy, tarry):
    for arguments, status, cause in [
        (["notes.add", "text=x"], 1, "noteId"),
        (["notes.count", "verbose=1"], 1, "verbose"),
        (["notes.nothing"], 1, "notes.count"),
        (["notes.add", "text"], 2, "KEY=VALUE"),
        (["notes.add", "tags:=["], 2, "not JSON"),
    ]:
        ran = tarry(busy.folder, "call", *arguments)
        assert ran.status == status and cause in ran.err
    assert busy.get("/agents/oncall/history?address=oncall:other").status == 400


def test_a_plugins_command_needs_the_token_and_its_hook_does_not(busy):
    for route in ("POST /commands/notes.count", "GET /notes", "POST /commands/host.health"):
        assert busy.request(*route.split(), headers={}).status == 401
    assert busy.get("/openapi.json", headers={}).status == 401
    assert busy.post("/hooks/../commands/notes.count", headers={}).status == 404
    deliver = partial(busy.post, "/hooks/notes", headers={"X-Password": "open"})
    assert (deliver(b"123").body, deliver(b"x" * 11).status) == ({"bytes": 3}, 413)


async def test_a_handler_that_fails_spoils_only_its_own_request(busy):
    over_http = busy.post("/commands/notes.misbehave", {"how": "raise"})
    async with websocket(busy) as ws:
        failed = await ws.call("notes.misbehave", how="raise")
        assert (await ws.call("notes.misbehave", how="odd keys"))["data"] == {"1": "\ud800"}
    assert (over_http.status, over_http.body["code"], failed["code"]) == (500, *["internal"] * 2)
    assert "s3cret" not in json.dumps([over_http.body, failed]) and "RuntimeError" in busy.log


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("approval.list", "approvals"),
        ("schedule.list", "schedules"),
        ("delivery.list", "deliveries"),
        ("reply.list", "replies"),
    ],
)
async def test_the_websocket_has_what_http_has(busy, name, key):
    async with websocket(busy) as ws:
        listed = (await ws.call(name))["data"][key]
    assert listed and listed[0].keys() & {"id", "name"}
    if key != "replies":  # The outbox may still be changing a reply's state.
        assert listed == busy.get(f"/{key}").body[key]


async def test_what_the_first_release_passed_over_is_still_passed_over(busy):
    assert busy.get("/health?nocache=1").status == 200
    assert busy.post("/agents/oncall:idle/cancel", b"please").body == {"cancelled": False}
    async with websocket(busy) as ws:
        assert (await ws.call("agent.cancel", agent="oncall:idle", why="x"))["success"]


async def noop(id: str = "") -> None:
    """Do nothing."""


async def takes_a_socket(connection: subprocess.Popen) -> None:
    """No JSON can be this."""


async def takes_anything(**options: str) -> None:
    """No misspelt option would be noticed."""


@pytest.mark.parametrize(
    ("commands", "cause"),
    [
        ([Command("notes.add", noop, "read")], "'notes' has the command 'notes.add' already"),
        ([Command("approval.list", noop, "read")], "has the command 'approval.list' already"),
        ([Command("host.status", noop, "read")], "start with 'host' are Tarry's own"),
        ([Command("x", noop, "read", route="GET /notes/top")], "paths that start with /notes"),
        (
            [Command("x", noop, "read", route="GET /approvals/all")],
            "paths that start with /approvals",
        ),
        ([Command("x", noop, "read", route="POST /hooks/x")], "/hooks are Tarry's own"),
        ([Command("x", noop, "read", route="POST /health")], "/health are Tarry's own"),
        ([Command("x", noop, "read", route="POST /{id}/x")], "its route must be"),
        ([Command("x", noop, "read", route="GET /x/{name}")], "must be one of its parameters"),
        ([Command(name, noop, "read", route="GET /x/{id}") for name in "xy"], "the route GET /x/"),
        ([Command("x y", noop, "read")], "its name must be"),
        ([Command("x", noop, None)], "its right must be one of send, read"),
        ([Command("x", print, "read")], "async function"),
        ([Command("x", takes_a_socket, "read")], "Popen"),
        ([Command("x", takes_anything, "read")], "options"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_command_that_clashes_or_cannot_be_served_is_a_config_error(commands, cause):
    plugins = {"notes": notes_plugin.notes, "other": lambda context: Parts(commands=commands)}
    with pytest.raises(ConfigError, match=cause):
        async with open_test_host(CONFIG, plugins=plugins):
            pass


async def test_two_hooks_cannot_have_one_name():
    def other(context):
        return Parts(routes=notes_plugin.notes(context).routes)

    with pytest.raises(ConfigError, match="a hook named 'notes'"):
        async with open_test_host(CONFIG, plugins={"notes": notes_plugin.notes, "other": other}):
            pass


async def test_no_plugin_can_take_a_name_or_a_path_of_the_hosts_own():
    async with open_test_host(CONFIG) as host:
        of_plugins = {command.name for command in host.wiring.commands}
        own = [command for command in host.commands if command.name not in of_plugins]
    assert own and {command.name.split(".")[0] for command in own} <= RESERVED_NAMES
    assert {command.path.split("/")[1] for command in own} <= RESERVED_PATHS


def test_the_routes_that_the_client_knows_are_the_hosts(host):
    routes = {
        operation.get("operationId"): f"{method.upper()} {path}"
        for path, by_method in host.get("/openapi.json").body["paths"].items()
        for method, operation in by_method.items()
    }
    assert OLDER_ROUTES.items() <= routes.items()


def test_the_reference_pages_are_as_the_code_says(host):
    for page, text in reference.pages(host.get("/openapi.json").body):
        assert page.read_text() == text, "Run: python -m tests.serving.reference"


# A wait may never end, and a random address would never get past the 404.
SCHEMATHESIS = """
[parameters]
"path.address" = "oncall:fuzz"
"query.wait" = false
[[operations]]
include-operation-id = "message.receipt"
parameters = { "path.address" = "oncall:fuzz", "path.id" = "first", "query.wait" = false }
"""


def test_the_served_api_is_as_its_openapi_document_says(busy, tmp_path):
    """Two checks cannot hold. A flag may come as text, and no schema says "printable"."""
    (tmp_path / "schemathesis.toml").write_text(SCHEMATHESIS)
    ran = subprocess.run(
        [
            *(sys.executable, "-m", "schemathesis.cli", "run", f"{busy.url}/openapi.json"),
            *("--header", f"Authorization: Bearer {busy.token}"),
            *("--exclude-path-regex", "^/(events|ws|restart)|misbehave"),
            *("--checks", "all"),
            *("--exclude-checks", "negative_data_rejection,positive_data_acceptance"),
            *("--phases", "coverage,fuzzing", "--max-examples", "10", "--seed", "1"),
            *("--generation-database", "none", "--suppress-health-check", "all"),
            *("--request-timeout", "60"),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    busy.post("/resume")
    assert ran.returncode == 0 and "Tested: " in ran.stdout, ran.stdout + ran.stderr


def test_a_history_with_an_approved_call_fits_its_schema(busy):
    busy.send("oncall:approved", '/tool rollback {"version": "2"}', wait=True)
    pending = busy.get("/approvals").body["approvals"]
    [approval] = [each for each in pending if each["agent"] == "oncall:approved"]
    assert busy.tarry("approve", approval["id"]).returncode == 0
    wait_until(lambda: any("approved" in entry for entry in busy.history("oncall:approved")))
    components = busy.get("/openapi.json").body["components"]
    schema = {"items": {"$ref": "#/components/schemas/Entry"}, "components": components}
    jsonschema.validate(busy.history("oncall:approved"), schema)
