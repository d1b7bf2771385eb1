import pytest

from tests.work.helpers import new_store


@pytest.fixture
def store():
    return new_store()
