"""A typed ask uses the provider's structured output where it can, and always tells the schema."""

import dataclasses

import pytest

from tests.models import fakes
from tests.models.fakes import Call, Refuse

RIGHT = '{"refund": true, "note": null}'


@dataclasses.dataclass
class Decision:
    refund: bool
    note: str | None = None


def schema_sent(request):
    body = request.body
    found = body.get("response_format", {}).get("json_schema")
    found = found or body.get("text", body.get("output_config", {})).get("format")
    return found and found["schema"]


async def look() -> str:
    return "Seen."


@pytest.mark.parametrize("api", ["anthropic", "openai", "responses"])
async def test_only_the_typed_turn_is_structured(api, request, autojump_clock):
    world = request.getfixturevalue(api)
    world.fake.will(RIGHT, "Hello.", '{"a": 1}')
    async with world.host() as host:
        assert (await host.ask("a", "Refund?", output=Decision)).output == Decision(True)
        await host.ask("a", "Hi")
        assert (await host.ask("a", "Count.", output=dict[str, int])).output == {"a": 1}
    typed, plain, loose = world.fake.requests
    assert schema_sent(typed)["required"] == ["refund"] + ["note"] * (api != "anthropic")
    assert schema_sent(typed)["additionalProperties"] is False
    assert not schema_sent(plain) and not schema_sent(loose)
    assert "JSON Schema" in typed.text and "refund" in typed.text


async def test_a_rejected_schema_goes_in_the_prompt_alone(world, autojump_clock):
    world.fake.will(Refuse(400, "That format is not supported."), RIGHT, RIGHT)
    async with world.host() as host:
        for _ in range(2):
            assert (await host.ask("a", "Refund?", output=Decision)).output == Decision(True)
    assert [bool(schema_sent(it)) for it in world.fake.requests] == [True, False, False]


@pytest.mark.parametrize("is_behind_proxy", [False, True])
async def test_tools_and_a_format_go_together_only_to_known_servers(
    fleet, is_behind_proxy, autojump_clock
):
    server = "proxy.test" if is_behind_proxy else "api.anthropic.com"
    fake = fleet.add(fakes.Anthropic, url=f"https://{server}/v1")
    fake.will([Call("look")], RIGHT)
    async with fleet.host(fake, tools=[look]) as host:
        assert (await host.ask("a", "Refund?", output=Decision)).output == Decision(True)
    assert [bool(schema_sent(it)) for it in fake.requests] == [not is_behind_proxy] * 2
