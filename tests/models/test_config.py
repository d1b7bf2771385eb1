"""An agent's config: what is refused, and where requests and keys go."""

import pytest

from tarry import AgentConfig, ConfigError
from tests.models.fakes import Refuse


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("model", "gpt-5"),
        ("model", "openai:"),
        ("model", None),
        ("fallback_model", "gemini:pro"),
        ("fallback_api_key", "lonely"),
        ("base_url", "localhost:8080"),
        ("base_url", "http://host:port/v1"),
        ("reply_url", "ftp://secret"),
        ("context_tokens", 0),
        ("context_tokens", True),
        ("max_output_tokens", 128_000),
        ("max_steps", 1.5),
        ("daily_usd", -1),
        ("daily_usd", float("nan")),
        ("stream_idle_seconds", 0),
        ("tools", "my_tools:lookup"),
        ("options", {"messages": []}),
    ],
)
def test_a_bad_value_is_refused_by_its_key(key, value):
    with pytest.raises(ConfigError, match=key) as refusal:
        AgentConfig(**{"model": "offline", key: value})
    assert "secret" not in str(refusal.value)


def key_of(request):
    headers = request.http.headers
    return headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")


async def test_the_environments_key_goes_only_to_the_provider_itself(
    world, autojump_clock, monkeypatch
):
    monkeypatch.setenv(f"{world.fake.provider.upper()}_API_KEY", "from-environment\n")
    lookalike = f"https://api.{world.fake.provider}.com.evil.test/v1/"
    own = {"base_url": None} | ({"api": "chat"} if world.fake.path.endswith("completions") else {})
    for keys in (own, {"base_url": lookalike}, {"api_key": "given"}):
        async with world.host(**keys) as host:
            await host.ask("a", "Hello")
    assert world.fake.requests[0].http.url.host == f"api.{world.fake.provider}.com"
    assert list(map(key_of, world.fake.requests)) == ["from-environment", "", "given"]


async def test_a_fallback_on_another_server_does_not_get_the_models_key(world, autojump_clock):
    world.fake.will(Refuse(503))
    fallback = {"fallback_model": world.agent().model, "fallback_base_url": "http://spare.test/v1"}
    async with world.host(api_key="given", **fallback) as host:
        await host.ask("a", "Hello")
    assert list(map(key_of, world.fake.requests)) == ["given", ""]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"base_url": None}, "_API_KEY"),
        ({"api_key": "sk-“quoted”"}, "api_key has a character"),
        ({"may_message": ["nobody"]}, "may_message names 'nobody'"),
    ],
)
async def test_a_host_does_not_open_for_an_agent_that_cannot_run(
    world, autojump_clock, monkeypatch, keys, words
):
    monkeypatch.delenv(f"{world.fake.provider.upper()}_API_KEY", raising=False)
    with pytest.raises(ConfigError, match=words):
        async with world.host(**keys):
            pass


async def test_an_anthropic_base_url_may_leave_out_the_version(anthropic, autojump_clock):
    async with anthropic.host(base_url="http://provider.test/") as host:
        assert (await host.ask("a", "Hello")).text == "Done."
