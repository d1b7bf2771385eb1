"""The store's format: its version, and bringing an older store up to date."""

import re
from enum import IntEnum

import attrs

from tarry.messages.errors import BootError
from tarry.store.database import Database
from tarry.store.migrations import format_1, format_2
from tarry.store.migrations.step import OnPostgres, Step


class Place(IntEnum):
    """The values of `entries.place`.

    One column says where a write is, so it is never in two places.
    """

    QUEUE = 0
    HISTORY = 1
    REPLACED = 2
    RETRACTED = 3
    UNRENDERED = 4


# A store's format is the number of these migrations that have run on it.
MIGRATIONS: list[list[Step]] = [[format_1.SCRIPT], format_2.STEPS]


@attrs.frozen
class Dialect:
    """The words in which SQLite's and PostgreSQL's table definitions differ."""

    serial: str
    clustered: str
    is_postgres: bool = False

    def fill_in(self, script: str) -> str:
        return script.replace("{serial}", self.serial).replace("{clustered}", self.clustered)


def table_names() -> list[str]:
    """The tables that the migrations' scripts create, with `format` first."""
    scripts = [step for migration in MIGRATIONS for step in migration if isinstance(step, str)]
    return re.findall(r"CREATE TABLE (\w+)", "\n".join(scripts))


def check_version(db: Database, name: str) -> int:
    """Return the store's format. Raises `BootError` if it is newer than this code."""
    version: int = db.query("SELECT version FROM format")[0][0]
    if version > len(MIGRATIONS):
        raise BootError(
            f"{name} has format {version}, and this Tarry reads up to {len(MIGRATIONS)}. "
            "Install the newer Tarry again, or restore the snapshot taken before the migration."
        )
    return version


def check_unchanged(version: int, name: str) -> None:
    """Raises `BootError` if another host has migrated the store.

    Every write transaction begins with this check, so a migration shuts out hosts with older code.
    """
    if version != len(MIGRATIONS):
        raise BootError(
            f"{name} has changed to format {version}, and this host writes format "
            f"{len(MIGRATIONS)}. Install the Tarry that changed it, and restart this host"
        )


def migrate(db: Database, version: int, dialect: Dialect) -> None:
    """Bring a store of format `version` up to date, inside the caller's transaction."""
    for migration in MIGRATIONS[version:]:
        for step in migration:
            if isinstance(step, str):
                db.run_script(dialect.fill_in(step))
            elif not isinstance(step, OnPostgres):
                step(db)
            elif dialect.is_postgres:
                db.run_script(dialect.fill_in(step.script))
    db.query("DELETE FROM format")
    db.query("INSERT INTO format VALUES (?)", (len(MIGRATIONS),))
