"""How `tarry restart` tells the host which installation to become.

The host will run the interpreter that is named, so the name must not travel over HTTP, where the
token would become a way to run any program. It goes in a file in the data folder, and the request
carries only that file's key. The host believes the file only if its own user or root wrote it.
"""

import os
import re
import secrets
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import attrs

from tarry.api.installation import LOCATION
from tarry.messages import json
from tarry.messages.errors import InvalidInputError

_FILE_BYTES = 16_384


@attrs.frozen
class Installation:
    """An interpreter, and the folder that it imports Tarry from."""

    python: str
    location: str

    @classmethod
    def current(cls) -> "Installation":
        return cls(sys.executable, LOCATION)

    def has_location(self, location: str) -> bool:
        return os.path.realpath(self.location) == os.path.realpath(location)

    def has_python(self, python: str) -> bool:
        """Whether `python` is in this installation's environment.

        This compares folders, since the interpreters of all environments link to the same program.
        """
        return Path(self.python).parent.resolve() == Path(python).parent.resolve()


def python_of(pid: int) -> str | None:
    """The interpreter that a process was started with, if the system tells."""
    process = Path("/proc") / str(pid)
    with suppress(OSError):
        program = os.fsdecode((process / "cmdline").read_bytes().partition(b"\0")[0])
        if program and "/" not in program:
            variables = os.fsdecode((process / "environ").read_bytes()).split("\0")
            paths = [each.removeprefix("PATH=") for each in variables if each.startswith("PATH=")]
            return shutil.which(program, path=paths[0]) if paths else None
        return str(process / "cwd" / program) if program else None
    return None


def _file(data_dir: Path, key: str) -> Path:
    return data_dir / f"upgrade-{key}.json"


@contextmanager
def offer(data_dir: Path, installation: Installation) -> Iterator[str]:
    """Write the file that names an installation, for the length of the block. Gives its key."""
    key = secrets.token_hex(16)
    path = _file(data_dir, key)
    try:
        with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            os.fchmod(file.fileno(), 0o644)  # The host must be able to read what root writes.
            file.write(json.lenient_dumps(attrs.asdict(installation)))
        yield key
    finally:
        with suppress(OSError):
            path.unlink()


def take_offer(data_dir: Path, key: str) -> Installation:
    """Read and delete the file that has this key. Raises `InvalidInputError`."""
    refusal = "upgrade is the key of a file that `tarry restart` writes in the data folder"
    if not re.fullmatch("[0-9a-f]{32}", key):
        raise InvalidInputError(refusal)
    path = _file(data_dir, key)
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            is_writable_by_others = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
            if status.st_uid not in (0, os.geteuid()) or is_writable_by_others:
                raise InvalidInputError(
                    "Only the host's own user, or root, may move it to another installation."
                )
            fields = json.lenient_loads(file.read(_FILE_BYTES))
        path.unlink()
        return Installation(str(fields["python"]), str(fields["location"]))
    except (OSError, ValueError, LookupError, TypeError) as error:
        if isinstance(error, InvalidInputError):
            raise
        raise InvalidInputError(f"{refusal}, and the host can read no such file") from None
