"""`system_files`: a change shows at the next call, and a bad moment keeps the last good text."""

import pytest
import trio

from tarry.messages.errors import ConfigError
from tarry.plugin import Job
from tests.models.conftest import alerts
from tests.models.fakes import Call, Think


@pytest.fixture
def persona(tmp_path):
    (path := tmp_path / "persona.md").write_text("Be a goose.\n")
    return path


def system_of(fake):
    return fake.requests[-1].body["system"][0]["text"]


async def test_a_change_shows_at_the_next_call_even_in_mid_turn(anthropic, persona, autojump_clock):
    async def edit() -> str:
        persona.write_text("Be a swan.")
        return "Edited."

    anthropic.fake.will([Think("Hmm."), Call("edit", {}, "1")], "Done.")
    async with anthropic.host(system="Hi.", system_files=[str(persona)], tools=[edit]) as host:
        await host.ask("a", "Go")
    first, second = anthropic.fake.requests
    assert first.body["system"][0]["text"] == "Hi.\n\nBe a goose."
    assert system_of(anthropic.fake) == "Hi.\n\nBe a swan."
    assert "Hmm." not in second.text


async def test_thinking_is_dropped_once_at_an_address_that_slept(
    anthropic, persona, autojump_clock
):
    anthropic.fake.will([Think("Old thought."), "One."], [Think("New thought."), "Two."], "Three.")
    async with anthropic.host(system_files=[str(persona)]) as host:
        for text in ("Be a swan.", "Be a swan.", "Be a swan."):
            await host.ask("a", "Go")
            persona.write_text(text)
            await trio.sleep(100)
    _, second, third = anthropic.fake.requests
    assert "Old thought." not in second.text + third.text and "New thought." in third.text


@pytest.mark.parametrize("damage", [None, b"", b"Be a \xc3"])
async def test_a_bad_file_keeps_its_text_and_alerts_if_that_lasts(
    anthropic, persona, autojump_clock, damage
):
    async def ask_with_damage(host):
        persona.unlink() if damage is None else persona.write_bytes(damage)
        await host.ask("a", "Go")
        assert system_of(anthropic.fake) == "Be a goose."

    async with anthropic.host(system_files=[str(persona)]) as host:
        await ask_with_damage(host)
        persona.write_text("Be a goose.\n")
        await trio.sleep(60)
        assert alerts(host) == []
        await ask_with_damage(host)
        await trio.sleep(60)
        assert alerts(host) == ["system-file-unreadable"]


async def test_half_a_save_is_not_shown(anthropic, persona, autojump_clock):
    async with anthropic.host(system_files=[str(persona)]) as host:
        persona.write_text("Be a s")
        await host.send("a", "Go")
        await trio.sleep(0.02)
        persona.write_text("Be a swan.")
        await trio.sleep(1)
        assert system_of(anthropic.fake) == "Be a goose."
        await host.ask("a", "Again")
        assert system_of(anthropic.fake) == "Be a swan."


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_file_from_windows(anthropic, persona, autojump_clock, encoding):
    persona.write_bytes("Grüße\r\nGans\r\n".encode(encoding))
    async with anthropic.host(system_files=[str(persona)]) as host:
        await host.ask("a", "Go")
    assert system_of(anthropic.fake) == "Grüße\nGans"


async def test_a_missing_file_stops_the_start(anthropic, tmp_path):
    with pytest.raises(ConfigError, match=r"agents\.a\.system_files: .*gone\.md does not exist"):
        async with anthropic.host(system_files=[str(tmp_path / "gone.md")]):
            pass


async def test_a_file_counts_against_the_budget(anthropic, persona, autojump_clock):
    async with anthropic.host(system_files=[str(persona)], context_tokens=4_000) as host:
        await host.ask("a", "Go")
        persona.write_text("Honk. " * 4_000)
        await host.ask("a", "Again")
        assert "context-too-small" in alerts(host)


async def test_a_file_behind_a_link_that_moves_is_followed(anthropic, persona, autojump_clock):
    """The file is replaced as Kubernetes does it, by moving a link to a folder."""
    for name in ("goose", "swans"):
        (persona.parent / name).mkdir()
        (persona.parent / name / "persona.md").write_text(name)
    (link := persona.parent / "current").symlink_to("goose")
    async with anthropic.host(system_files=[str(link / "persona.md")]) as host:
        await host.ask("a", "Go")
        link.unlink()
        link.symlink_to("swans")
        await host.ask("a", "Go")
        assert system_of(anthropic.fake) == "swans"


async def test_a_disk_that_hangs_holds_up_no_turn(anthropic, persona, monkeypatch, autojump_clock):
    async with anthropic.host(system_files=[str(persona)]) as host:
        [files] = host.wiring.agents["a"].prompt.files.parts
        monkeypatch.setattr(files, "_start_job", lambda call: Job())
        with trio.fail_after(0.6):
            await host.ask("a", "Go")
        await trio.sleep(60)
        assert system_of(anthropic.fake) == "Be a goose."
        assert alerts(host) == ["system-file-unreadable"]
