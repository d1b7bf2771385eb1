"""Telling the files that the loop may look at itself from those whose server may hang."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

_MOUNTS = Path("/proc/self/mountinfo")
# Every change to these goes through this machine's kernel, which answers for them from memory.
_LOCAL_KINDS = {"btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "rootfs", "tmpfs", "xfs", "zfs"}


def are_local(paths: Iterable[Path]) -> bool:
    """Whether no path, and no link's target, is under a mount of another kind. This blocks."""
    try:
        lines = os.fsdecode(_MOUNTS.read_bytes()).splitlines()
    except OSError:
        return False
    others = tuple(
        f"{_unescaped(line.split(' ')[4]).rstrip('/')}/"
        for line in lines
        if line.partition(" - ")[2].partition(" ")[0] not in _LOCAL_KINDS
    )
    names = (name for path in paths for name in (os.path.abspath(path), os.path.realpath(path)))
    return not any(f"{name}/".startswith(others) for name in names)


def _unescaped(name: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), name)
