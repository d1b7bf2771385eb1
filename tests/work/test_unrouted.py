"""Deliveries whose filter or address fails reach no model, and are not lost."""

import json
import shutil

import attrs
import pytest
import trio

import tarry
from tarry.store import unrouted
from tarry.testing import ScriptedModel, open_test_host
from tests.faults import Machine
from tests.processes import OFFLINE, HostProcess, run_tarry, wait_until
from tests.work.helpers import alerts, config, crashing, github_headers, writes
from tests.work.test_webhooks import MULTIPART, PART, deliver, hook, open_hook

BROKEN = {"address": "chat-{{ body.chat.id }}"}
MENDED = {"address": "chat-{{ body.room }}"}
BODY = {"room": 7, "words": "a purple secret"}


async def keep(store, *bodies, **headers):
    """Deliver under the broken config, crash, and give the ids."""
    async with crashing(config(webhooks={"in": hook(**BROKEN)}), store) as host:
        return [(await deliver(host, body, **headers)).id for body in bodies]


@pytest.mark.parametrize(
    "options",
    [
        {"filter": "body.comment.user.login in ['owner']"},
        {"filter": "body.room / 0", **MENDED},
        BROKEN,
        {"address": "{{ body.odd }}"},
        {"address": "{{ body.words * 99 }}"},
        {"address": "{{ body.null }}"},
        {"address": "{{ body['empty'] }}"},
        {"address": "{{ body.get('absent') }}"},
        {"address": "chat-{{ body.null }}"},
        {"address": "chat-{{ body.blank | lower }}"},
        {"address": "{{ 'chat-' ~ body.null }}"},
        {"address": "{% if body.null is defined %}{{ body.null }}{% endif %}"},
    ],
)
async def test_it_is_kept_where_no_model_sees_it(store, autojump_clock, options):
    model = ScriptedModel()
    body = BODY | {"odd": "a\nb", "null": None, "empty": "", "blank": " "}
    async with open_test_host(config(model, webhooks={"in": hook(**options)}), store) as host:
        receipts = [await deliver(host, body) for _ in range(2)]
        await trio.sleep(600)
        listed = await host.features.webhooks["in"].unrouted()
        (alert,) = host.status().alerts
    assert {(each.state, each.durable, each.duplicate) for each in receipts} == {
        ("unrouted", True, False)
    }
    assert [each.id for each in listed] == [each.id for each in receipts]
    assert listed[0].problem.startswith(f"webhooks.in.{next(iter(options))} failed with ")
    assert f"tarry redeliver {listed[0].id}" in alert.reason
    assert model.requests == [] and store.backend.db.query("SELECT * FROM entries") == []


@pytest.mark.parametrize(
    ("template", "address"),
    [
        ("{{ body.null | default('lobby') }}", "oncall:lobby"),
        ("{{ body.empty or 'lobby' }}", "oncall:lobby"),
        ("{{ 'lobby' if body.null is none and body.empty == '' else 'x' }}", "oncall:lobby"),
        ("{{ body.absent | default('') }}", "oncall"),
        ("{% if body.null %}chat-{{ body.null }}{% endif %}", "oncall"),
        ("{{ body.zero }}", "oncall:0"),
    ],
)
async def test_an_address_may_say_what_stands_in_for_a_field(
    store, autojump_clock, template, address
):
    async with open_hook(store, address=template) as host:
        receipt = await deliver(host, {"null": None, "empty": "", "zero": 0})
        assert (receipt.agent, receipt.state, alerts(host)) == (address, "queued", [])


async def test_it_is_delivered_once_under_its_senders_id(store, autojump_clock):
    first, repeat = await keep(store, BODY, BODY, Idempotency_Key="d1")
    assert first == repeat
    outcomes = []

    async def redeliver(webhook):
        try:
            outcomes.append((await webhook.redeliver(first)).outcome)
        except tarry.NotFoundError:
            outcomes.append("gone")

    await trio.sleep(3_600)
    async with open_hook(store, **MENDED) as host:
        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(redeliver, host.features.webhooks["in"])
        assert (await deliver(host, BODY, Idempotency_Key="d1")).duplicate
        await trio.sleep(1)
        (entry,) = await writes(host, "oncall:chat-7")
        assert await host.features.webhooks["in"].unrouted() == []
    assert sorted(outcomes) == ["delivered", "gone", "gone"]
    assert (entry.write_id, json.loads(entry.text)) == ("webhook:in:d1", BODY)
    assert entry.at == store.start_time


async def test_one_id_with_two_bodies_keeps_both(store, autojump_clock):
    ids = await keep(store, {"room": 1}, {"room": 2}, Idempotency_Key="1")
    async with open_hook(store, **MENDED) as host:
        results = [await host.features.webhooks["in"].redeliver(id) for id in ids]
    assert [each.agent for each in results] == ["oncall:chat-1", "oncall:chat-2"]


@pytest.mark.parametrize(
    ("options", "outcome", "left"),
    [(BROKEN, "failed", 1), ({"filter": "body.room == 8"}, "filtered", 0)],
)
async def test_todays_config_decides(store, autojump_clock, options, outcome, left):
    (id,) = await keep(store, BODY)
    async with open_hook(store, **options) as host:
        assert (await host.features.webhooks["in"].redeliver(id)).outcome == outcome
        assert len(await host.features.webhooks["in"].unrouted()) == left
        assert await writes(host) == []


async def test_one_that_its_sender_has_sent_again_is_not_doubled(store, autojump_clock):
    (id,) = await keep(store, BODY, Idempotency_Key="d1")
    async with open_hook(store, **MENDED) as host:
        await deliver(host, BODY, Idempotency_Key="d1")
        assert (await host.features.webhooks["in"].redeliver(id)).outcome == "duplicate"


async def test_it_does_not_replace_a_newer_write(store, autojump_clock):
    (id,) = await keep(store, {"room": 7, "state": "old"})
    async with open_hook(store, coalesce_key="k", text="{{ body.state }}", **MENDED) as host:
        await host.quiesce()
        await deliver(host, {"room": 7, "state": "new"})
        await host.features.webhooks["in"].redeliver(id)
        await host.resume()
        await trio.sleep(1)
        assert [entry.text for entry in await writes(host, "oncall:chat-7")] == ["new", "old"]


async def test_it_keeps_its_form_and_headers_but_no_proof(store, autojump_clock):
    proofs = {"Cookie": "c00kie", "X_Gitea_Signature": "s1gned", "X_Own": "Key s3cret"}
    (id,) = await keep(store, PART + b"--x--\r\n", kind=MULTIPART, X_Room="9", **proofs)
    stored = "\n".join(store.backend.db.connection.iterdump())
    assert not any(word in stored for word in ("s3cret", "c00kie", "s1gned"))
    async with open_hook(store, address="{{ body.note }}-{{ headers['x-room'] }}") as host:
        assert (await host.features.webhooks["in"].redeliver(id)).agent == "oncall:café-9"


async def test_a_webhook_cannot_take_anothers_delivery(store, autojump_clock):
    (id,) = await keep(store, BODY)
    async with open_test_host(config(webhooks={"other": hook()}), store) as host:
        for action in ("redeliver", "discard"):
            with pytest.raises(tarry.NotFoundError):
                await getattr(host.features.webhooks["other"], action)(id)


@pytest.mark.parametrize("limit", ["bytes", "count"])
async def test_past_the_limit_it_is_refused(store, autojump_clock, monkeypatch, limit):
    monkeypatch.setattr(unrouted, "PER_WEBHOOK", 2 if limit == "count" else 99)
    cap = tarry.HostConfig(queue_cap_bytes=3_500 if limit == "bytes" else 99_000)
    settings = attrs.evolve(config(webhooks={"in": hook(**BROKEN)}), host=cap)
    body = {"padding": "x" * 1_000}
    async with open_test_host(settings, store) as host:
        first, _ = [await deliver(host, body) for _ in range(2)]
        with pytest.raises(tarry.NotDurableError, match="too many wait"):
            await deliver(host, body)
        assert "refused with 503" in host.status().alerts[-1].reason
        assert (await deliver(host, {"chat": {"id": 1}})).agent == "oncall:chat-1"
        await host.features.webhooks["in"].discard(first.id)
        assert (await deliver(host, body)).durable


@pytest.mark.parametrize("fault", ["fail", "lie", "limbo"])
async def test_a_failing_store_neither_loses_nor_doubles_it(nursery, autojump_clock, fault):
    machine = Machine(nursery)
    async with open_hook(machine, **BROKEN) as host:
        machine.broken["commit"] = fault
        for _ in range(2):
            with pytest.raises(tarry.NotDurableError, match="store is unavailable"):
                await deliver(host, BODY, Idempotency_Key="d1")
        machine.broken.clear()
        await trio.sleep(60)
        await deliver(host, BODY, Idempotency_Key="d1")
    async with open_hook(machine, **MENDED) as host:
        (delivery,) = await host.features.webhooks["in"].unrouted()
        machine.broken["commit"] = fault
        with pytest.raises(tarry.StoreUnavailableError):
            await host.features.webhooks["in"].redeliver(delivery.id)
        machine.broken.clear()
        await trio.sleep(60)
        assert await host.features.webhooks["in"].unrouted() == []
        assert len(await writes(host, "oncall:chat-7")) == 1


def github_config(filter):
    webhook = f'agent = "oncall"\nscheme = "github"\nsecret = "s3cret"\nfilter = "{filter}"\n'
    return f"{OFFLINE}[webhooks.in]\n{webhook}"


def open_issues(host, *authors):
    ids = []
    for number, author in enumerate(authors):
        body = json.dumps({"sender": author, "title": "\0\x1b[2J"}).encode()
        answer = host.post("/hooks/in", body, headers=github_headers("s3cret", body, f"d{number}"))
        assert (answer.status, answer.body["state"]) == (202, "unrouted")
        ids.append(answer.body["id"])
    return ids


def test_an_operator_lists_discards_and_redelivers_from_a_backup(tmp_path):
    with HostProcess(tmp_path, github_config("body.comment.user == 'owner'")) as host:
        spam, stranger, owner = open_issues(host, "spam", "stranger", "owner")
        assert host.get("/deliveries", headers={}).status == 401
        listed = host.tarry("deliveries").stdout.splitlines()
        assert [line.split()[0] for line in listed[::2]] == [spam, stranger, owner]
        shown = host.tarry("deliveries", owner).stdout
        assert "x-github-delivery: d2" in shown and '"owner"' in shown and "sha256" not in shown
        failed = host.tarry("redeliver", owner)
        assert failed.returncode == 1 and "still unrouted" in failed.stdout
        assert host.tarry("discard-delivery", spam).returncode == 0
        assert host.post(f"/deliveries/{spam}/redeliver").status == 404
        assert host.tarry("backup", "copy").returncode == 0
        host.kill()
        shutil.rmtree(host.data_dir)
        (tmp_path / "copy").rename(host.data_dir)
        host.configure(github_config("body.sender == 'owner'"))
        host.start()
        assert host.tarry("redeliver", "--all").stdout.splitlines() == [
            f"{stranger}  dropped by the filter",
            f"{owner}  delivered to oncall",
        ]
        wait_until(lambda: "ending" in host.receipt("oncall", "webhook:in:d2"))
        host.send("oncall", "Hello", sender="ada", wait=True)
        history = host.tarry("history", "oncall").stdout
        assert "user via webhook:in (in (push)): " in history
        assert "user via api (ada): Hello" in history and "stranger" not in history


def test_it_moves_to_postgres_and_outlasts_its_webhook(tmp_path, postgres_url):
    broken = github_config("body.comment.user == 'owner'")
    with HostProcess(tmp_path, broken) as host:
        ids = open_issues(host, "one", "two")
        host.stop()
        host.configure(f'store = "{postgres_url}"\n{OFFLINE}')
        assert run_tarry(tmp_path, "copy-store").returncode == 0
        host.start()
        assert [each["id"] for each in host.get("/deliveries").body["deliveries"]] == ids
        assert (
            "not in this host's config"
            in host.post(f"/deliveries/{ids[0]}/redeliver").body["problem"]
        )
        host.stop()
        host.configure(
            f'store = "{postgres_url}"\n' + github_config("body.sender != '3' or body.a.b")
        )
        host.start()
        ids += open_issues(host, "3")
        results = host.post("/deliveries/redeliver").body["deliveries"]
        assert [(each["id"], each.get("writeId")) for each in results] == list(
            zip(ids, ["webhook:in:d0", "webhook:in:d1", None], strict=True)
        )
