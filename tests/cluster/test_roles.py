"""What a host needs of its PostgreSQL role and database, and how it says what is lacking."""

from contextlib import closing

import pytest

import tarry
from tests.postgres import PASSWORD
from tests.released.conftest import restore

postgres = pytest.importorskip("tarry.store.postgres")


def problems(url):
    return " ".join(postgres.PostgresBackend(url).problems())


def test_an_ordinary_owner_lacks_nothing_and_the_check_creates_nothing(postgres_url):
    backend = postgres.PostgresBackend(postgres_url)
    assert backend.problems() == []
    with closing(backend.open()) as db:
        assert db.query("SELECT current_setting('is_superuser'), to_regclass('format')") == [
            ("off", None)
        ]
    backend.connect(write=True).close()
    assert backend.problems() == []


@pytest.mark.parametrize(
    ("options", "statement", "problem"),
    [
        ("", "REVOKE CREATE ON SCHEMA public FROM PUBLIC", "create tables"),
        ("OWNER tarry", "ALTER DATABASE {} SET default_transaction_read_only = on", "read-only"),
        ("OWNER tarry", "ALTER DATABASE {} CONNECTION LIMIT 0", "cannot be used"),
        ("OWNER tarry TEMPLATE template0 ENCODING LATIN1 LOCALE 'C'", "SELECT 1", "LATIN1"),
    ],
)
def test_a_database_that_cannot_work_is_named(postgres_server, options, statement, problem):
    url = postgres_server.new_database(options)
    name = url.rpartition("/")[2]
    postgres_server.administer(statement.format(name), name)
    assert problem in problems(url)
    assert PASSWORD not in problems(url)


def test_tables_that_a_superuser_made_are_named(postgres_server, postgres_url):
    restore(postgres_url.replace("tarry:", "admin:"))
    assert "read and write format, entries" in problems(postgres_url)
    grant = "GRANT ALL ON ALL TABLES IN SCHEMA public TO tarry"
    postgres_server.administer(grant, postgres_url.rpartition("/")[2])
    assert "must own format, entries" in problems(postgres_url)


def test_a_database_emptied_under_a_host_is_not_begun_again(postgres_url):
    backend = postgres.PostgresBackend(postgres_url)
    with closing(backend.connect(write=True)) as db:
        db.run_script("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    with pytest.raises(tarry.BootError, match="lost its tables"):
        backend.connect(write=True)
