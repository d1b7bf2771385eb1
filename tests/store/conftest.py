import pytest

from tarry.store.sqlite import SqliteBackend
from tarry.store.store import Store


@pytest.fixture(params=["sqlite", "postgres"])
def backend(request, tmp_path):
    if request.param == "sqlite":
        return SqliteBackend(tmp_path / "store.db")
    url = request.getfixturevalue("postgres_url")
    from tarry.store.postgres import PostgresBackend

    return PostgresBackend(url)


@pytest.fixture
def store(backend):
    store = Store(backend, "first")
    yield store
    store.close()
