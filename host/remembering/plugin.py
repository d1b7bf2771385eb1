"""Memory and skills as plugins."""

from tarry.plugin import Finding, Parts, PluginContext, Service, Tool
from tarry.remembering import note_tools
from tarry.remembering.note_commands import Notes, note_commands
from tarry.remembering.notebooks import Notebooks
from tarry.remembering.skill_tools import SkillTools
from tarry.remembering.skills import Skills
from tarry.remembering.watching import Watched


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
    tools: dict[str, list[Tool]] = {}
    lists: dict[str, Watched] = {}
    findings: list[Finding] = []
    for name, agent in context.config.agents.items():
        if agent.skills is None:
            continue
        found = Skills(folder := context.config.folder / agent.skills)
        lists[name] = Watched(name, found, context.start_job, context.alerts, context.now)
        tools[name] = SkillTools(found, context.start_job).tools()
        if not found.by_name:
            text = f"agents.{name}.skills: no folder directly in {folder} has a SKILL.md."
            findings.append(Finding(text))

    async def check() -> list[Finding]:
        return findings

    services = [Service(f"skills:{it}", lists[it].alert_on_lasting_problems) for it in lists]
    return Parts(services=services, tools=tools, instructions=lists, check=check)
