"""`audit`, `receipt` and `backup`, and the store's format."""

import shutil
import sqlite3
import threading
from contextlib import closing
from functools import partial
from itertools import count

import pytest
import trio

import tarry as api
from tarry.cli.records import open_backend
from tarry.messages.access import OWNER, Grant
from tarry.messages.writes import Write
from tarry.store import recovery, schema
from tarry.store.audit import audit
from tarry.store.spend_lists import listed
from tarry.store.sqlite import SqliteBackend
from tarry.store.store import Store
from tarry.store.waiting import Waiting, count_waiting
from tests.processes import OFFLINE, wait_until
from tests.serving.conftest import make_host
from tests.serving.helpers import start_long_turn, write_ids


def lookup(name: str) -> str:
    """Look a name up."""
    return f"found {name}"


@pytest.fixture(scope="module")
def sound_folder(tmp_path_factory):
    """Entries 1 to 4 are a turn with a tool call, and 6 and 7 are unread. One write is queued."""
    folder = tmp_path_factory.mktemp("sound")
    (folder / "tarry.toml").write_text(OFFLINE)

    async def fill():
        agents = {"oncall": api.AgentConfig(model="offline", tools=[lookup])}
        async with api.open_host(api.Config(folder=folder, agents=agents)) as host:
            await host.ask("oncall", '/tool lookup {"name": "ann"}', id="asked")
            for id in ("old", "new"):
                await host.send("oncall", id, id=id, wake=False, coalesce=api.Coalesce("key"))
            await host.send("oncall", "x" * 100_000, id="large", wake=False)
            await host.quiesce()
            await host.send("oncall", "later", id="queued")

    trio.run(fill)
    return folder


@pytest.fixture
def folder(sound_folder, tmp_path):
    return shutil.copytree(sound_folder, tmp_path / "copy")


def execute(folder, script):
    with closing(sqlite3.connect(folder / ".tarry" / "store.db")) as db:
        db.executescript(script)


def test_audit_accounts_for_every_write_without_a_host(folder, tarry):
    ran = tarry(folder, "audit", "--json")
    assert (ran.status, ran.json["problems"]) == (0, [])
    assert ran.json["writes"] == {"read": 1, "replaced": 1, "landed": 2, "queued": 1}


@pytest.mark.parametrize(
    ("damage", "finding"),
    [
        ("DELETE FROM entries WHERE id = 'queued'", "its queue holds 0 writes"),
        ("DELETE FROM entries WHERE id = 'asked'", "missing from its history"),
        ("DELETE FROM entries WHERE seq = 7", "missing from its history"),
        ("DELETE FROM entries WHERE seq = 3", "before the results"),
        ("DELETE FROM entries WHERE seq = 2", "no open call"),
        ("DELETE FROM entries WHERE seq = 4", "last turn has no end"),
        ("DELETE FROM addresses", "neither in a queue nor in a history"),
        ("UPDATE entries SET seq = NULL WHERE id = 'new'", "neither in a queue nor in a history"),
        ("UPDATE entries SET body = '{' WHERE id = 'large'", "entry 7 cannot be read"),
        ("UPDATE entries SET body = '[]' WHERE id = 'queued'", "write queued cannot be read"),
        ("UPDATE entries SET n = 99 WHERE id = 'asked'", "accepted later"),
        ("UPDATE entries SET closes_turn = 0", "whether it ends a turn"),
        ("""UPDATE entries SET body = '{"role":"assistant"}' WHERE seq = 4""", "empty answer"),
        ("UPDATE addresses SET read_mark = 99", "past its head"),
        ("UPDATE addresses SET busy = 0", "work waiting"),
        ("UPDATE addresses SET agenda = 'x'", "record cannot be read"),
        ("DROP TABLE entries", "no such table"),
    ],
    ids=lambda value: value[:45],
)
def test_audit_finds_damage_and_exits_1(folder, tarry, damage, finding):
    execute(folder, damage)
    ran = tarry(folder, "audit")
    assert ran.status == 1 and finding in ran.out


@pytest.mark.parametrize(
    "name", ["store.db", "recovery/deferred-writes.jsonl", "recovery/host-mode.json"]
)
def test_audit_finds_a_damaged_file(folder, tarry, name):
    with (folder / ".tarry" / name).open("r+b" if name == "store.db" else "wb") as file:
        file.seek(-4_096 * 8 if name == "store.db" else 0, 2)
        file.write(b"damage\n" * 2_000)
    ran = tarry(folder, "audit")
    assert ran.status == 1 and "PROBLEM" in ran.out


def test_audit_and_backup_make_no_store_where_there_is_none(tmp_path, tarry):
    (tmp_path / "tarry.toml").write_text(OFFLINE)
    for ran in (tarry(tmp_path, "audit"), tarry(tmp_path, "backup", tmp_path / "copy")):
        assert ran.status == 1 and "no store" in ran.out + ran.err
    assert [path.name for path in tmp_path.iterdir()] == ["tarry.toml"]


def test_a_receipt_tells_the_story_in_order(folder, tarry):
    out = tarry(folder, "receipt", "oncall", "asked").out
    facts = [
        "Accepted at",
        "Landed as entry 1",
        "calls lookup",
        "model call",
        "tool: found",
        "Reply:",
    ]
    places = [out.index(fact) for fact in facts]
    assert places == sorted(places)
    for id, fate in {"old": "replaced it", "new": "No model has read", "queued": "waits"}.items():
        assert fate in tarry(folder, "receipt", "oncall", id).out
    missing = tarry(folder, "receipt", "oncall", "never")
    assert missing.status == 1 and "no write with the id 'never'" in missing.err


def test_a_backup_under_load_restores_every_write_acknowledged_before_it(host, tarry, tmp_path):
    acknowledged, stop = [], threading.Event()

    def send():
        for n in count():
            if stop.is_set():
                return
            host.send("oncall:busy", "x", id=str(n), wake=n % 3 == 0)
            acknowledged.append(str(n))
            host.send("oncall:busy-keyed", "x", wake=False, coalesce={"key": "k"})

    start_long_turn(host, "oncall:mid-turn")
    sender = threading.Thread(target=send)
    sender.start()
    try:
        wait_until(lambda: len(acknowledged) > 20)
        before = acknowledged[:]
        assert tarry(host.folder, "backup", tmp_path / "backup").status == 0
        assert tarry(host.folder, "audit", "--json").json["problems"] == []
    finally:
        stop.set()
        sender.join()
    assert all(path.stat().st_mode & 0o077 == 0 for path in (tmp_path / "backup").rglob("*"))
    shutil.copytree(tmp_path / "backup", tmp_path / ".tarry")
    with make_host(tmp_path) as restored:
        wait_until(lambda: write_ids(restored, "oncall:busy")[: len(before)] == before)
        wait_until(lambda: "unknown" in restored.history("oncall:mid-turn")[-1]["text"])
        assert tarry(tmp_path, "audit").status == 0


def test_audit_and_receipt_read_postgres_too(postgres_url, tmp_path, tarry):
    with make_host(tmp_path, f'store = "{postgres_url}"\n{OFFLINE}') as host:
        host.send("oncall", "hello", id="100%", wait=True)
        host.post("/quiesce")
        host.send("oncall", "later")
        assert tarry(tmp_path, "audit", "--json").json["writes"] == {"read": 1, "queued": 1}
    assert tarry(tmp_path, "audit").status == 0
    assert "hello" in tarry(tmp_path, "receipt", "oncall", "100%", "--json").json["reply"]
    assert "pg_dump" in tarry(tmp_path, "backup", tmp_path / "copy").err


async def test_a_backup_keeps_the_mode_and_the_recovery_file(folder, tarry):
    body = '{"role":"user","content":[{"type":"text","text":"x"}]}'
    write = Write("oncall", "in-the-file", 0.0, body, len(body))
    (folder / ".tarry/recovery/deferred-writes.jsonl").write_bytes(recovery.encode(write))
    assert tarry(folder, "backup", folder / "backup").status == 0
    again = tarry(folder, "backup", folder / "backup")
    assert again.status == 1 and "exists already" in again.err
    agents = {"oncall": api.AgentConfig(model="offline")}
    config = api.Config(host=api.HostConfig(data_dir=folder / "backup"), agents=agents)
    async with api.open_host(config) as host:
        assert host.host_mode().quiesced
        assert (await host.receipt("oncall", "in-the-file")).state == "queued"


def test_a_migration_leaves_a_snapshot_and_the_older_code_refuses_its_result(folder, monkeypatch):
    store, version = folder / ".tarry" / "store.db", len(schema.MIGRATIONS)
    with monkeypatch.context() as newer:
        newer.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, ["DROP TABLE facts"]])
        SqliteBackend(store).connect(write=True).close()
    migrated = store.read_bytes()
    ran = make_host(folder).tarry("run")
    assert ran.returncode == 1 and f"has format {version + 1}" in ran.stderr
    assert store.read_bytes() == migrated
    assert audit(SqliteBackend(store.with_name(f"store.db.format-{version}"))).writes.total() == 5


def test_a_migration_that_fails_changes_nothing(folder, monkeypatch):
    backend = SqliteBackend(folder / ".tarry" / "store.db")
    with monkeypatch.context() as newer, pytest.raises(sqlite3.OperationalError):
        newer.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, ["DROP TABLE entries; FAIL"]])
        backend.connect(write=True)
    assert audit(backend).ok


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_receipt_spend_and_metrics_need_no_address(store, request, tmp_path, tarry):
    line = f'store = "{request.getfixturevalue("postgres_url")}"\n' if store == "postgres" else ""
    hook = '[webhooks.git]\nagent = "oncall"\nscheme = "github"\nsecret = "' + "s" * 32 + '"\n'
    with make_host(tmp_path, f"{line}{OFFLINE}\n{hook}") as host:
        host.send("oncall:é", "hello", id="webhook:git:d-1", wait=True)
        from_host = tarry(tmp_path, "receipt", "d-1", "--json").json
        assert "oncall:é" in tarry(tmp_path, "spend", "--by", "address").out
        (day,) = tarry(tmp_path, "spend", "--by", "day", "--json").json["spend"]
        assert day["tokens"] == from_host["cost"]["tokens"] > 0
        assert tarry(tmp_path, "spend", "--since", "yesterday").status == 1
        for unknown in (["never"], ["oncall", "never"]):
            assert "'never'" in tarry(tmp_path, "receipt", *unknown).err
    assert tarry(tmp_path, "receipt", "d-1", "--json").json == from_host
    with closing(Store(open_backend(tmp_path / "tarry.toml"), "test")) as opened:
        for grant in (OWNER, Grant.of("desk", "token:desk", ["read"], ["oncall:*"])):
            assert opened.read(partial(count_waiting, grant=grant, now=0)) == Waiting(0, 0, 0, None)
            everything = partial(listed, grant=grant, by="day", since="0", until="9", limit=9)
            assert [row.tokens for row in opened.read(everything)] == [day["tokens"]]
