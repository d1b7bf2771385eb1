"""Reading the config file as TOML, and filling in its environment variables.

Every command uses this module, so it imports little.
"""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

from tarry.messages import json
from tarry.messages.errors import ConfigError

_VARIABLE = re.compile(r"(\$\$\{)|\$\{(?:([A-Za-z_][A-Za-z0-9_]*)(?::-([^}]*))?\})?")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
        return tomllib.loads(text)
    except FileNotFoundError:
        raise ConfigError(
            f"{path}: there is no such file. Make one with `tarry init`, or name yours with -c."
        ) from None
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}: line {line} is not UTF-8. Save the file as UTF-8.") from None
    except RecursionError:
        raise ConfigError(f"{path}: its lists or tables are nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        hint = _name_odd_character(text, str(error))
        raise ConfigError(f"{path}: this is not valid TOML: {error}{hint}") from None
    except ValueError as error:
        raise ConfigError(f"{path}: this is not valid TOML: {error}") from None


def _name_odd_character(text: str, problem: str) -> str:
    """Text pasted from a page may have a no-break space or a curly quote, which looks right."""
    import unicodedata

    if place := re.search(r"\(at line (\d+), column (\d+)\)$", problem):
        line, column = map(int, place.groups())
        character = text.split("\n")[line - 1][column - 1 : column]
        if not character.isascii():
            name = unicodedata.name(character, "").lower()
            return f". The character there is U+{ord(character):04X} {name}".rstrip()
    return ""


def expand(text: str) -> str:
    """Fill in `${NAME}` and `${NAME:-default}`. `$${` stands for the text `${`.

    The text of a `ConfigError` from here reads as a sentence once the caller has put a key first.
    """

    def fill(found: re.Match[str]) -> str:
        escaped, name, default = found.groups()
        if escaped:
            return "${"
        if name is None:
            raise ConfigError("has a ${ that starts no variable. For text, write $${")
        value = os.environ.get(name) or default
        if value is None:
            state = "empty" if name in os.environ else "not set"
            raise ConfigError(f"needs the environment variable {name}, which is {state}")
        return value

    return _VARIABLE.sub(fill, text)


def read_host_key(path: Path, key: str) -> str | None:
    """Read one key of `[host]`, even if the rest of the config is wrong or lacks its secrets."""
    table = read_toml(path).get("host", {})
    value = table.get(key) if isinstance(table, dict) else None
    if value is not None and not isinstance(value, str):
        raise ConfigError(f"{path}: host.{key} must be a string")
    try:
        return value and expand(value)
    except ConfigError as error:
        raise ConfigError(f"{path}: host.{key} {error}") from None


def find_data_dir(path: Path) -> Path:
    name = read_host_key(path, "data_dir")
    return path.absolute().parent / os.path.expanduser(".tarry" if name is None else name)
