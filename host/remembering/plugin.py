"""Memory and skills as plugins."""

from tarry.messages.errors import ConfigError
from tarry.plugin import Finding, Parts, PluginContext
from tarry.remembering import note_tools
from tarry.remembering.note_commands import Notes, note_commands
from tarry.remembering.notebooks import Notebooks
from tarry.remembering.skill_folders import SkillError, find_skills
from tarry.remembering.skill_tools import SkillTools


def memory(context: PluginContext) -> Parts:
    notebooks = Notebooks(context.intake, context.reader)
    notes = Notes(notebooks, context.writer, context.reader, context.now)
    tools = note_tools.NoteTools(notebooks, context.reader, context.now)
    kinds = {name: agent.memory for name, agent in context.config.agents.items() if agent.memory}
    return Parts(
        tools={name: tools.tools() for name in kinds},
        instructions={
            name: note_tools.instructions(is_shared=kind == "agent") for name, kind in kinds.items()
        },
        commands=note_commands(notes) if kinds else (),
        api=notes,
    )


def skills(context: PluginContext) -> Parts:
    by_agent: dict[str, SkillTools] = {}
    findings: list[Finding] = []
    for name, agent in context.config.agents.items():
        if agent.skills is None:
            continue
        folder = context.config.folder / agent.skills
        try:
            found = find_skills(folder)
        except SkillError as error:
            raise ConfigError(f"agents.{name}.skills: {error}.") from None
        if found:
            by_agent[name] = SkillTools(found, context.start_job)
        else:
            text = f"agents.{name}.skills: no folder directly in {folder} has a SKILL.md."
            findings.append(Finding(text))

    async def check() -> list[Finding]:
        return findings

    return Parts(
        tools={name: each.tools() for name, each in by_agent.items()},
        instructions={name: each.instructions() for name, each in by_agent.items()},
        check=check,
    )
