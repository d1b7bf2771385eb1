"""What `tarry check` says of a server's config."""

import sys

import attrs
import pytest

from tarry.process.check import check
from tests.processes import OFFLINE, HostProcess
from tests.servers.fake import GRANT, MANIFEST, SILENT, event, failing
from tests.servers.test_transports import SCRIPT, config, http_server  # noqa: F401

CHAT_USES = ["channels.register", "channels.incoming", "channels.publish"]


def declaring(**uses):
    return MANIFEST | {"featureSets": {name: {"uses": each} for name, each in uses.items()}}


async def run_check(server, manifest=MANIFEST, **keys):
    server.manifest = manifest
    server.handlers["tools/list"] = {"tools": [{"name": "write_file"}]}
    return await check(server.config("offline", **keys), for_restart=False)


@pytest.mark.parametrize(
    ("manifest", "keys", "named"),
    [
        (None, {}, "servers.s.grant has no effect, as the server does not speak MCPL"),
        (None, {"grant": [], "disable": ["write_file"]}, "not tools"),
        (None, {"legacy": True, "disable": ["write_file"]}, "not tools"),
        (None, {"grant": [], "wake": "never"}, "servers.s.wake has no effect"),
        (
            MANIFEST,
            {"disable": ["dco"]},
            "'dco' matches no feature set. The server has: doc, other",
        ),
        (MANIFEST, {"grant": [], "wake": "never"}, 'grant = ["pushEvents"'),
        (MANIFEST, {"grant": [], "legacy": True}, 'grant = ["pushEvents"'),
        (MANIFEST, {"grant": ["channels.incoming"]}, '"channels.incoming", "channels.register"]'),
        (MANIFEST, {"grant": CHAT_USES, "open_channels": ["*"]}, '"channels.lifecycle"]'),
        ({"pushEvents": True}, {"grant": ["channels.*"]}, 'grant = ["channels.*", "pushEvents"]'),
        (declaring(), {}, "legacy = true"),
        (declaring(beat=["tools"]), {"grant": ["pushEvents"]}, "legacy = true"),
        (declaring(chat=CHAT_USES), {"grant": CHAT_USES[:2]}, '"channels.publish"]'),
        (
            declaring(doc=["pushEvents", "channels.publish"]),
            {"grant": ["pushEvents"]},
            'set this under [servers.s]: grant = ["pushEvents", "channels.publish"]',
        ),
    ],
)
async def test_what_cannot_work_fails_and_names_its_line(
    server, manifest, keys, named, autojump_clock
):
    found = await run_check(server, manifest, **keys)
    (problem,) = found["problems"]
    assert named in problem and not found["ok"]


@pytest.mark.parametrize(
    ("manifest", "keys"),
    [
        (None, {"grant": []}),
        (None, {"grant": [], "channels": ["*"]}),
        (None, {"legacy": True, "disable": ["undeclared"]}),
        (MANIFEST, {}),
        (MANIFEST, {"grant": []}),
        (MANIFEST, {"disable": ["*"]}),
        (MANIFEST, {"grant": CHAT_USES[:2]}),
        (declaring(chat=CHAT_USES), {"grant": ["*", "channels.*"]}),
        (declaring(chat=CHAT_USES) | {"pushEvents": False}, {}),
        (declaring(chat=CHAT_USES, doc=["pushEvents"]), {"grant": ["pushEvents"]}),
        (declaring(beat=["tools"]), {"grant": ["pushEvents"], "legacy": True}),
    ],
)
async def test_a_narrow_or_a_wide_grant_that_works_passes(server, manifest, keys, autojump_clock):
    assert (await run_check(server, manifest, **keys))["problems"] == []


@pytest.mark.parametrize("answer", [failing(-32601), SILENT])
async def test_a_server_that_gives_no_receipt_needs_legacy(server, answer, autojump_clock):
    server.handlers["featureSets/update"] = answer
    (problem,) = (await run_check(server))["problems"]
    assert problem.endswith("[servers.s]: legacy = true")
    assert (await run_check(server, legacy=True))["ok"]


async def test_a_check_invites_no_events_unless_the_server_refuses_to_do_without(
    server, autojump_clock
):
    assert (await run_check(server))["ok"]
    (told,) = server.got("featureSets/update")
    assert not {"pushEvents", "channels.incoming"} & {*told["effectiveCapabilities"]}
    assert told["enabled"] == []
    server.handlers["featureSets/update"] = lambda message: {
        "accepted": "doc" in message["params"]["enabled"],
        "reason": "doc is off",
    }
    assert (await run_check(server))["ok"]
    (problem,) = (await run_check(server, disable=["doc"]))["problems"]
    assert "doc is off" in problem


@pytest.mark.parametrize(
    ("keys", "is_ok"),
    [
        ({"grant": GRANT}, True),
        ({"grant": []}, False),
        ({"grant": ["channels.*"]}, False),
        ({"grant": [], "disable": ["doc"]}, True),
    ],
)
async def test_an_overdue_push_is_refused_for_now_and_reported(server, keys, is_ok, autojump_clock):
    answers = []
    server.handlers["notifications/initialized"] = lambda message: server.start_call(
        "push/event", event("overdue", "x"), answers.append
    )
    found = await run_check(server, **keys)
    assert found["ok"] == is_ok and "sent 1 event during the check" in found["notes"][-1]
    assert [answer["error"]["code"] for answer in answers] == [-32000]


async def test_a_grant_is_useless_if_no_agent_lists_the_server(server, autojump_clock):
    settings = server.config("offline")
    agents = {"a": attrs.evolve(settings.agents["a"], servers=[])}
    found = await check(attrs.evolve(settings, agents=agents), for_restart=False)
    assert "no agent has 's'" in found["problems"][0]


async def test_a_grant_over_http_fails_a_check_and_blocks_no_restart(tmp_path, http_server):  # noqa: F811
    settings = config(tmp_path, url=http_server.url, headers={"Authorization": "t"})
    assert (await check(settings, for_restart=False))["ok"]
    granted = attrs.evolve(settings.servers["s"], grant=["pushEvents"])
    settings = attrs.evolve(settings, servers={"s": granted})
    (problem,) = (await check(settings, for_restart=False))["problems"]
    assert "servers.s.grant has no effect, as HTTP" in problem and "SECRET" not in problem
    assert (await check(settings, for_restart=True))["ok"]


def test_the_command_says_that_it_dropped_a_push(tmp_path):
    server = f'command = "{sys.executable}"\nargs = ["{SCRIPT}"]\ngrant = ["pushEvents"]'
    done = HostProcess(tmp_path, f'{OFFLINE}servers = ["s"]\n[servers.s]\n{server}').tarry("check")
    assert done.returncode == 0 and "is good" in done.stdout
    assert "servers.s sent 1 event during the check" in done.stderr
