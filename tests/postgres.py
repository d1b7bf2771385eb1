"""A PostgreSQL server of the tests' own, on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import pytest

PASSWORD = "not-to-be-shown"


def find_programs():
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    return Path(found[0]).parent if found[0] and find_spec("psycopg") else None


class Server:
    def __init__(self, folder, settings):
        self.folder = folder
        self.settings = {"listen_addresses": "127.0.0.1", **settings}
        self.user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
        if self.user:
            shutil.chown(folder, self.user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._run("initdb", "-U", "admin", "-A", "trust", "-E", "UTF8", "--no-sync")

    def start(self):
        settings = " ".join(f"-c {name}={value}" for name, value in self.settings.items())
        options = f"-p {self.port} -k {self.folder} {settings}"
        self._run("pg_ctl", "start", "-w", "-l", f"{self.folder}/log", "-o", options)

    def stop(self):
        """As a crash would."""
        self._run("pg_ctl", "stop", "-m", "immediate")

    def url(self, database, role="tarry"):
        return f"postgresql://{role}:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def administer(self, statement, database="postgres"):
        """Run a statement as the superuser, which no host ever is."""
        import psycopg

        with psycopg.connect(self.url(database, "admin"), autocommit=True) as connection:
            connection.execute(statement)

    def new_database(self, options="OWNER tarry"):
        """The URL of an empty database, for an ordinary role that owns it."""
        name = f"test_{uuid.uuid4().hex}"
        self.administer(f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def _run(self, program, *arguments):
        command = [find_programs() / program, "-D", f"{self.folder}/data", *arguments]
        subprocess.run(command, check=True, user=self.user, cwd="/", stdout=subprocess.DEVNULL)


@contextmanager
def running_server(**settings):
    if not find_programs():
        leave = pytest.fail if os.environ.get("TARRY_REQUIRE_POSTGRES") else pytest.skip
        leave("PostgreSQL or psycopg is not installed")
    with tempfile.TemporaryDirectory() as folder:
        server = Server(folder, settings)
        server.start()
        try:
            server.administer("CREATE ROLE tarry LOGIN")
            yield server
        finally:
            server.stop()


@pytest.fixture(scope="session")
def postgres_server():
    with running_server() as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    return postgres_server.new_database()
