"""Moving from SQLite to PostgreSQL."""

from argparse import Namespace

from tarry.cli import FAILED, Add
from tarry.cli.records import open_backend
from tarry.config.file import find_data_dir
from tarry.messages.errors import ConfigError
from tarry.printing import count, progress, say, say_json


def add_commands(add: Add) -> None:
    add("copy-store", copy_store)


def copy_store(args: Namespace) -> int:
    """Copy the data folder's SQLite store into the config's PostgreSQL store, and audit it."""
    from tarry.store.audit import audit
    from tarry.store.folder import Folder
    from tarry.store.sqlite import SqliteBackend

    target = open_backend(args.config)
    if not target.shared:
        raise ConfigError(f'{args.config}: first set store = "postgresql://…" under [host]')
    from tarry.store import copy, postgres

    assert isinstance(target, postgres.PostgresBackend)
    folder = Folder(find_data_dir(args.config))
    with folder.locked():
        with progress("Copying") as report:
            rows = copy.copy_store(SqliteBackend(folder.store), target, report)
        with progress("Auditing") as report:
            found = audit(target, folder, report)
    if args.json:
        say_json({"ok": found.ok, "rows": rows, "problems": found.problems})
    else:
        say(f"Copied {count(sum(rows.values()), 'row')} to {target.name}.")
        for problem in found.problems:
            say(f"PROBLEM: {problem}")
        say("The audit passed." if found.ok else f"{count(found.problem_count, 'problem')} found.")
    return 0 if found.ok else FAILED
