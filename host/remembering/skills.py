"""The skills that an agent has now, and the list of them in its prompt.

The list has only names and descriptions, so no other edit of a skill spoils the cached prefix.
"""

from pathlib import Path

from tarry.plugin import Alerts
from tarry.remembering.skill_folders import Skill, SkillError, parse_skill, read_main_files
from tarry.remembering.watching import Reading, Unreadable

_HEADING = "You have these skills. Before a task that one of them covers, call load_skill."


class Skills:
    """Owns the last good version of each skill in one folder."""

    key = "skills"
    look_seconds = 1.0  # A look reads the main file of each skill.

    def __init__(self, folder: Path) -> None:
        self.by_name: dict[str, Skill] = {}
        self._folder = folder
        self._parsed: dict[Path, tuple[str, Skill]] = {}  # Each main file's last good text.

    def read(self) -> Reading:
        return read_main_files(self._folder)

    def take(self, reading: Reading) -> tuple[str, list[str]]:
        if isinstance(found := reading.get(self._folder), Unreadable):
            return self._listed(), [found.problem]
        self._parsed = {path: it for path, it in self._parsed.items() if path in reading}
        problems = [it for path in sorted(reading) if (it := self._parse(path, reading[path]))]
        holders = {name: skill.folder for name, skill in self.by_name.items()}
        skills = [skill for _, (_, skill) in sorted(self._parsed.items())]
        by_name: dict[str, Skill] = {}
        # Of two skills with one name, the one that had it first keeps it.
        for skill in sorted(skills, key=lambda it: (it.name, holders.get(it.name) != it.folder)):
            if (other := by_name.setdefault(skill.name, skill)) is not skill:
                problems.append(f"{other.folder} and {skill.folder} are both named {skill.name!r}")
        self.by_name = by_name
        return self._listed(), problems

    def alert(self, alerts: Alerts, agent: str, problem: str) -> None:
        reason = f"{problem}. The agent goes on with the last good version of each skill."
        alerts.alert("skill-unusable", reason, agent=agent)

    def _parse(self, path: Path, found: str | Unreadable) -> str | None:
        """Take in one main file, or give its problem."""
        if isinstance(found, Unreadable):
            return found.problem
        if path not in self._parsed or self._parsed[path][0] != found:
            try:
                self._parsed[path] = found, parse_skill(path, found)
            except SkillError as error:
                return str(error)
        return None

    def _listed(self) -> str:
        lines = [f"- {skill.name}: {skill.description}" for skill in self.by_name.values()]
        return "\n".join([_HEADING, *lines]) if lines else ""
