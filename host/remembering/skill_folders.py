"""Folders in the Agent Skills format (agentskills.io/specification). Every function here blocks.

Published skills often stray from the format, so only what cannot be done without is demanded.
"""

import re
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePath

import attrs

from tarry.messages.text import clean
from tarry.remembering.texts import UnreadableError, read_text
from tarry.remembering.watching import Reading, Unreadable

_MAIN_FILES = ("SKILL.md", "skill.md")
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_FRONT_MATTER_CHARS = 20_000  # More would be slow to parse, and could fill the context.
_MOST_WALKED = 5_000


class SkillError(Exception):
    """A skill cannot be used. The message names the file."""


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


def read_main_files(folder: Path) -> Reading:
    """The SKILL.md of each of the folder's folders, or else what is wrong with the folder."""
    reading: Reading = {}
    try:
        children = [child for child in folder.iterdir() if not child.name.startswith(".")]
    except OSError as error:
        return {folder: Unreadable(f"{folder} cannot be read: {error.strerror}")}
    for child in children:
        path = child / _MAIN_FILES[0]
        try:
            names = {each.name for each in child.iterdir()} if child.is_dir() else set()
            if main_file := next((name for name in _MAIN_FILES if name in names), None):
                path = child / main_file
                reading[path] = read_text(_inside(child, main_file))
        except OSError as error:
            reading[path] = Unreadable(f"{child} cannot be read: {error.strerror}")
        except UnreadableError as error:
            reading[path] = Unreadable(f"{path} {error}")
    return reading


def parse_skill(path: Path, text: str) -> Skill:
    """The skill whose main file has this text. Raises `SkillError`."""
    front = _FRONT_MATTER.match(text)
    if not front:
        raise SkillError(f"{path} must start with a name and a description between two --- lines")
    if len(front[1]) > _FRONT_MATTER_CHARS:
        raise SkillError(f"{path} has over {_FRONT_MATTER_CHARS} characters between its --- lines")
    name, description = (_field(front[1], key) for key in ("name", "description"))
    if not description:
        raise SkillError(f"{path} has no description between its --- lines")
    return Skill(name or clean(path.parent.name), description, path.parent, path.name)


def _field(front_matter: str, key: str) -> str:
    """One field, on one line. Front matter is often not quite YAML, as with an unquoted colon."""
    import yaml  # It is slow to import, and only a host with skills needs it.

    lines = re.search(rf"^{key}[ \t]*:(.*(?:\n(?:[ \t].*|$))*)", front_matter, re.MULTILINE)
    value = lines[1] if lines else ""
    for text in (front_matter, f"{key}: {value}"):
        with suppress(yaml.YAMLError, RecursionError, ValueError, OverflowError):
            # This loader makes only strings, lists and dicts, so "no" and "1.0" stay as they are.
            fields = yaml.load(text, yaml.BaseLoader)
            if isinstance(fields, dict) and isinstance(fields.get(key), str):
                value = fields[key]
                break
    return " ".join(clean(value).split())
