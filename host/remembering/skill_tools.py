"""The tools with which an agent reads its skills.

All that they give comes as a result, so using a skill leaves the cached prefix as it is.
"""

from collections.abc import Callable

import attrs

from tarry.plugin import StartJob, Tool, ToolOutput, function_tool
from tarry.remembering.skill_folders import Skill
from tarry.remembering.skills import Skills
from tarry.remembering.texts import UnreadableError

_FILES_LISTED = 100


def _with_files(skill: Skill) -> str:
    text, files = skill.instructions(), skill.other_files()
    if len(files) > _FILES_LISTED:
        files[_FILES_LISTED:] = [f"and {len(files) - _FILES_LISTED} more"]
    if files:
        text += "\n\nThe skill has these files, which read_skill_file reads:\n" + "\n".join(files)
    return text


@attrs.frozen
class SkillTools:
    """One agent's skills. A tool's docstring here is written for the model."""

    _skills: Skills
    _start_job: StartJob

    def tools(self) -> list[Tool]:
        return [
            attrs.evolve(function_tool(self.load_skill), atomic=True, idempotent=True),
            attrs.evolve(function_tool(self.read_skill_file), atomic=True, idempotent=True),
        ]

    async def load_skill(self, name: str) -> ToolOutput:
        """Get the instructions of one of your skills, and a list of its files."""
        return await self._read(name, "SKILL.md", _with_files)

    async def read_skill_file(self, name: str, path: str) -> ToolOutput:
        """Read a text file of the skill with this name. The path is relative to its folder."""
        return await self._read(name, path, lambda skill: skill.read(path))

    async def _read(self, name: str, path: str, read: Callable[[Skill], str]) -> ToolOutput:
        if not (skill := self._skills.by_name.get(name)):
            known = ", ".join(self._skills.by_name) or "none"
            return ToolOutput.error(f"There is no skill {name!r}. The skills are: {known}.")
        try:
            text = await self._start_job(lambda: read(skill)).wait_result()
        except UnreadableError as error:
            return ToolOutput.error(f"{path!r} {error}.")
        return ToolOutput.of(text if text.strip() else f"{path!r} has no text.")
