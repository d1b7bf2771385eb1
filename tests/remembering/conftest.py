from tests.models.conftest import anthropic, fleet, world  # noqa: F401
