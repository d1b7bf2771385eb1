"""Skills: what is read of a SKILL.md, what stays out of reach, and the cached prefix."""

from itertools import pairwise

import pytest

import tarry
from tarry.remembering.skill_folders import SkillError, find_skills
from tarry.testing import open_test_host
from tests.models.fakes import Call
from tests.remembering.test_notes import use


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
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_front_matter_as_people_write_it(skills, front, description, encoding):
    text = f"---\n{front}\n--- \nBody".replace("\n", "\r\n")
    (skills / "geese/SKILL.md").write_bytes(text.encode(encoding))
    [skill] = find_skills(skills).values()
    assert (skill.name, skill.description, skill.instructions()) == ("geese", description, "Body")


@pytest.mark.parametrize("text", ["# Geese", "---\nname: geese\n---\nBody"])
def test_a_skill_with_no_description_is_named(skills, text):
    (skills / "geese/SKILL.md").write_text(text)
    with pytest.raises(SkillError, match=r"geese/SKILL\.md .*description"):
        find_skills(skills)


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
