"""A copy of the released data folder, and its store in each place that it can be moved to."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tarry.store.sqlite import SqliteBackend
from tests.postgres import find_programs

HERE = Path(__file__).parent


def restore(url):
    command = [
        find_programs() / "psql",
        "-qX",
        "-v",
        "ON_ERROR_STOP=1",
        "-f",
        HERE / "format-1.sql",
    ]
    subprocess.run([*command, url], check=True, stdout=subprocess.DEVNULL)


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(HERE / "format-1", tmp_path / "data"))


@pytest.fixture(params=["sqlite", "restored from the dump", "copied to postgres"])
def backend(request, folder):
    sqlite = SqliteBackend(folder / "store.db")
    if request.param == "sqlite":
        return sqlite
    url = request.getfixturevalue("postgres_url")
    from tarry.store.copy import copy_store
    from tarry.store.postgres import PostgresBackend

    if request.param == "copied to postgres":
        copy_store(sqlite, PostgresBackend(url), lambda *_: None)
    else:
        restore(url)
    return PostgresBackend(url)
