"""Folders in the Agent Skills format (agentskills.io/specification). Every function here blocks.

Published skills often stray from the format, so only what cannot be done without is demanded.
"""

import re
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePath

import attrs
import yaml

from tarry.messages.text import clean
from tarry.remembering.texts import UnreadableError, read_text

_MAIN_FILES = ("SKILL.md", "skill.md")
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_MOST_WALKED = 5_000


class SkillError(Exception):
    """A folder of skills cannot be used. The message names the file."""


@attrs.frozen
class Skill:
    """What an agent is told of one skill, and where the rest of it is."""

    name: str
    description: str
    folder: Path
    main_file: str

    def read(self, path: str) -> str:
        """The text of one of its files. Raises `UnreadableError`."""
        return read_text(_inside(self.folder, path))

    def instructions(self) -> str:
        text = self.read(self.main_file)
        front = _FRONT_MATTER.match(text)
        return text[front.end() if front else 0 :].strip()

    def other_files(self) -> list[str]:
        """The paths that `read` would take, with those nearest the top first."""
        paths = []
        for path in islice(self.folder.rglob("*"), _MOST_WALKED):
            relative = path.relative_to(self.folder).as_posix()
            with suppress(UnreadableError, OSError):
                if relative != self.main_file and _inside(self.folder, relative).is_file():
                    paths.append(clean(relative))
        return sorted(paths, key=lambda path: (path.count("/"), path))


def _inside(folder: Path, path: str) -> Path:
    """Follow every link in the path. Raises `UnreadableError` unless it ends in the folder."""
    try:
        root = folder.resolve()
        target = (root / path).resolve()
    except (OSError, RuntimeError, ValueError):
        raise UnreadableError("is not a path that can be followed") from None
    if PurePath(path).is_absolute() or not target.is_relative_to(root):
        raise UnreadableError("is outside the skill's folder")
    if any(part.startswith(".") for part in target.relative_to(root).parts):
        raise UnreadableError("is hidden")  # A cloned skill may have secrets in .git or .env.
    return target


def find_skills(folder: Path) -> dict[str, Skill]:
    """The skills of the folder's folders, in the order of their names. Raises `SkillError`."""
    skills: dict[str, Skill] = {}
    try:
        for child in sorted(folder.iterdir()):
            if child.name.startswith(".") or not child.is_dir():
                continue
            names = {path.name for path in child.iterdir()}
            if main_file := next((name for name in _MAIN_FILES if name in names), None):
                skill = _read_skill(child, main_file)
                if (other := skills.setdefault(skill.name, skill)) is not skill:
                    raise SkillError(f"{other.folder} and {child} are both named {skill.name!r}")
    except OSError as error:
        raise SkillError(f"{error.filename} cannot be read: {error.strerror}") from None
    return dict(sorted(skills.items()))


def _read_skill(folder: Path, main_file: str) -> Skill:
    path = folder / main_file
    try:
        front = _FRONT_MATTER.match(read_text(_inside(folder, main_file)))
    except UnreadableError as error:
        raise SkillError(f"{path} {error}") from None
    if not front:
        raise SkillError(f"{path} must start with a name and a description between two --- lines")
    name, description = (_field(front[1], key) for key in ("name", "description"))
    if not description:
        raise SkillError(f"{path} has no description between its --- lines")
    return Skill(name or clean(folder.name), description, folder, main_file)


def _field(front_matter: str, key: str) -> str:
    """One field, on one line. Front matter is often not quite YAML, as with an unquoted colon."""
    lines = re.search(rf"^{key}[ \t]*:(.*(?:\n(?:[ \t].*|$))*)", front_matter, re.MULTILINE)
    value = lines[1] if lines else ""
    for text in (front_matter, f"{key}: {value}"):
        with suppress(yaml.YAMLError, RecursionError):
            # This loader makes only strings, lists and dicts, so "no" and "1.0" stay as they are.
            fields = yaml.load(text, yaml.BaseLoader)
            if isinstance(fields, dict) and isinstance(fields.get(key), str):
                value = fields[key]
                break
    return " ".join(clean(value).split())
