"""Skills: what is read of a SKILL.md, what stays out of reach, and the cached prefix."""

import shutil
from itertools import pairwise

import pytest
import trio

import tarry
from tarry.messages.errors import ConfigError
from tarry.remembering.skill_folders import parse_skill
from tarry.remembering.texts import read_text
from tarry.testing import open_test_host
from tests.models.conftest import alerts
from tests.models.fakes import Call, Think
from tests.remembering.test_notes import use
from tests.remembering.test_system_files import system_of


@pytest.fixture
def skills(tmp_path):
    (folder := tmp_path / "skills/geese/references").mkdir(parents=True)
    (folder / "calls.md").write_text("Honk twice.")
    main = "---\nname: geese\ndescription: Counts geese.\n---\nCount the legs.\n\n---\nHalve it."
    (folder.parent / "SKILL.md").write_text(main)
    return tmp_path / "skills"


@pytest.mark.parametrize(
    ("front", "description"),
    [
        ("description: Use when: geese come", "Use when: geese come"),
        ("description: >-\n  Two\n\n  lines\nmetadata:\n  name: x", "Two lines"),
        ('description: "Say \\"hi\\""\nargument-hint: [a] [b]', 'Say "hi"'),
        ("description: [Beta] Counts\n  on: land", "[Beta] Counts on: land"),
        ("description: no", "no"),
        ('description: "C:\\UFFFFFFFF"', '"C:\\UFFFFFFFF"'),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_front_matter_as_people_write_it(skills, front, description, encoding):
    text = f"---\n{front}\n--- \nBody".replace("\n", "\r\n")
    (path := skills / "geese/SKILL.md").write_bytes(text.encode(encoding))
    skill = parse_skill(path, read_text(path))
    assert (skill.name, skill.description, skill.instructions()) == ("geese", description, "Body")


@pytest.mark.parametrize("text", ["# Geese", "---\nname: geese\n---\nBody"])
async def test_a_skill_with_no_description_stops_the_start(anthropic, skills, text):
    (skills / "geese/SKILL.md").write_text(text)
    with pytest.raises(ConfigError, match=r"a\.skills: .*geese/SKILL\.md .*description"):
        async with anthropic.host(skills=str(skills)):
            pass


async def test_a_skill_reads_its_own_files_and_no_others(skills, tmp_path, autojump_clock):
    for path in (tmp_path / "private.txt", skills / "geese/.env"):
        path.write_text("PRIVATE")
    (skills / "geese/link.md").symlink_to(tmp_path / "private.txt")
    (skills / "geese/up").symlink_to(tmp_path)
    (skills / "geese/loop").symlink_to("loop")
    agent = tarry.AgentConfig(model="offline", skills="skills")
    async with open_test_host(tarry.Config(agents={"a": agent}, folder=tmp_path)) as host:
        loaded = await use(host, "a", "load_skill", name="geese")
        assert "Halve it." in loaded and loaded.endswith("reads:\nreferences/calls.md")
        assert "Honk" in await use(
            host, "a", "read_skill_file", name="geese", path="references/calls.md"
        )
        outside = ["../../private.txt", str(tmp_path / "private.txt"), "link.md", "up/private.txt"]
        for path in [*outside, ".env", "loop", "a\0", "", "references", "x" * 5_000]:
            answer = await use(host, "a", "read_skill_file", name="geese", path=path)
            assert "PRIVATE" not in answer and "Error" not in answer
        assert "are: geese" in await use(host, "a", "load_skill", name="../geese")


def without_breakpoints(value):
    if isinstance(value, dict):
        return {k: without_breakpoints(v) for k, v in value.items() if k != "cache_control"}
    return list(map(without_breakpoints, value)) if isinstance(value, list) else value


async def test_notes_and_skills_leave_the_prefix_as_it_is(world, skills, autojump_clock):
    calls = [
        Call("write_note", {"name": "n", "text": "Nine geese."}, "1"),
        Call("load_skill", {"name": "geese"}, "2"),
        Call("search_notes", {}, "3"),
    ]
    async with world.host(memory="agent", skills=str(skills)) as host:
        for call in calls:
            world.fake.will([call], "Done.")
            await host.ask("a", "Go")
            await host.features.memory.set("a", call.name, "A person's note.")
    bodies = [without_breakpoints(request.body) for request in world.fake.requests]
    assert "geese: Counts geese." in repr(bodies[0]) and "legs" not in repr(bodies[0])
    assert "legs" in repr(bodies[-1]) and "A person's note." in world.fake.requests[-1].text
    for before, after in pairwise(bodies):
        assert after | {"messages": after["messages"][: len(before["messages"])]} == before


def write_skill(folder, front, body="Body"):
    folder.mkdir(exist_ok=True)
    (folder / "SKILL.md").write_text(f"---\n{front}\n---\n{body}")


async def listed_a_second_later(host, fake):
    await trio.sleep(1)
    await host.ask("a", "Go")
    return system_of(fake).splitlines()[2:]


async def test_the_list_follows_the_folder(anthropic, skills, autojump_clock):
    shutil.rmtree(skills / "geese")
    fake = anthropic.fake
    async with anthropic.host(skills=str(skills), system="Hi.") as host:
        assert await listed_a_second_later(host, fake) == []
        write_skill(skills / "swans", "description: Counts swans.", "Count the necks.")
        (skills / "ducks").mkdir()
        fake.will([Call("load_skill", {"name": "swans"}, "1")], "Done.")
        assert (await listed_a_second_later(host, fake))[1:] == ["- swans: Counts swans."]
        assert "Count the necks." in fake.requests[-1].last

        write_skill(skills / "ducks", "description: Counts ducks.")
        write_skill(skills / "swans", "description: Feeds swans.")
        both = ["- ducks: Counts ducks.", "- swans: Feeds swans."]
        assert (await listed_a_second_later(host, fake))[1:] == both

        shutil.rmtree(skills / "swans")
        fake.will([Call("load_skill", {"name": "swans"}, "2")], "Done.")
        assert (await listed_a_second_later(host, fake))[1:] == both[:1]
        assert "There is no skill" in fake.requests[-1].last
        await trio.sleep(60)
        assert alerts(host) == []


async def test_only_a_change_of_the_list_spoils_the_prefix(anthropic, skills, autojump_clock):
    fake = anthropic.fake
    fake.will([Think("Hmm."), "One."])
    async with anthropic.host(skills=str(skills)) as host:
        await host.ask("a", "Go")
        write_skill(skills / "geese", "description: Counts geese.", "Count the beaks.")
        await listed_a_second_later(host, fake)
        assert fake.requests[1].body["system"] == fake.requests[0].body["system"]
        assert "Hmm." in fake.requests[1].text
        write_skill(skills / "geese", "description: Feeds geese.")
        await listed_a_second_later(host, fake)
        assert "Hmm." not in fake.requests[2].text


@pytest.mark.parametrize(
    "damage",
    [
        lambda skills: write_skill(skills / "geese", "name: geese"),
        lambda skills: write_skill(skills / "ducks", "name: ducks"),
        lambda skills: write_skill(skills / "ducks", f"description: {'Quack. ' * 100_000}"),
        lambda skills: write_skill(skills / "ducks", "name: geese\ndescription: Quacks."),
        lambda skills: (skills / "geese/SKILL.md").write_bytes(b"\xc3"),
        shutil.rmtree,
    ],
)
async def test_a_broken_skill_changes_nothing_and_alerts(anthropic, skills, damage, autojump_clock):
    async with anthropic.host(skills=str(skills)) as host:
        await host.ask("a", "Go")
        before = system_of(anthropic.fake)
        damage(skills)
        await listed_a_second_later(host, anthropic.fake)
        assert (system_of(anthropic.fake), alerts(host)) == (before, [])
        await trio.sleep(60)
        assert alerts(host) == ["skill-unusable"]
        skills.mkdir(exist_ok=True)
        write_skill(skills / "swans", "description: Counts swans.")
        await listed_a_second_later(host, anthropic.fake)
        assert "swans: Counts swans." in system_of(anthropic.fake)


async def test_a_skill_that_breaks_after_another_is_named_too(anthropic, skills, autojump_clock):
    async with anthropic.host(skills=str(skills)) as host:
        for broken in (["auks"], ["ducks"], [f"swans-{number}" for number in range(10)]):
            for name in broken:
                write_skill(skills / name, "name: nothing")
            await listed_a_second_later(host, anthropic.fake)
            await trio.sleep(60)
        first, second, third = (alert.reason for alert in host.status().alerts)
        assert "auks" in first and "ducks" not in first
        assert "auks" in second and "ducks" in second
        assert third.count("SKILL.md") == 10 and "Other problems: 2." in third
