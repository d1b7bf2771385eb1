"""How a command finds the running host: `host.json` and `token` in the data folder."""

import os
from pathlib import Path
from typing import Any

from tarry.messages import json
from tarry.messages.errors import ConfigError, TarryError

HOST_FILE = "host.json"
TOKEN_FILE = "token"


class NoHostError(TarryError):
    """A command needs a running host, and there is none."""

    code = "no_host"


def read_token(data_dir: Path) -> str:
    """The admin token from `TARRY_TOKEN`, or else from the token file.

    It is empty if neither is set.
    """
    source, token = "TARRY_TOKEN", os.environ.get("TARRY_TOKEN", "").strip()
    if not token and (data_dir / TOKEN_FILE).exists():
        source = str(data_dir / TOKEN_FILE)
        token = (data_dir / TOKEN_FILE).read_text("utf-8-sig", errors="replace").strip()
    if not (token.isascii() and token.isprintable()):
        raise ConfigError(f"{source} must be one line of ASCII, since it goes in a header")
    return token


def find_url(data_dir: Path) -> str:
    return str(find_host(data_dir)["url"])


def find_host(data_dir: Path) -> dict[str, Any]:
    """Read `host.json`. Raises `NoHostError` unless the process that wrote it is alive.

    A killed host leaves the file behind, and another program may have its port by now.
    """
    try:
        found: dict[str, Any] = json.lenient_loads((data_dir / HOST_FILE).read_bytes())
        if found["url"] and not _is_gone(found["pid"]):
            return found
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        pass
    raise NoHostError(f"No host is running on {data_dir}. Start one with `tarry run`.")


def _is_gone(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
