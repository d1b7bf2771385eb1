"""A typed ask gets an answer that fits its schema, or a clear error."""

import dataclasses
import datetime
from decimal import Decimal
from typing import Literal

import attrs
import pydantic
import pytest

import tarry
from tarry.testing import ScriptedModel, open_test_host
from tarry.tools.typed_output import parse_output, schema_of

RIGHT = '{"refund": true, "reason": "late"}'


@dataclasses.dataclass
class Decision:
    refund: bool
    reason: Literal["late", "broken"]


@attrs.frozen
class Tree:
    day: datetime.date
    children: list["Tree"] = attrs.Factory(list)


class Invoice(pydantic.BaseModel):
    total: Decimal

    @pydantic.field_validator("total")
    @classmethod
    def _is_positive(cls, total):
        if total <= 0:
            raise ValueError("nothing is owed")
        return total


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        (Decision, f"Here:\n```json\n{RIGHT}\n```", Decision(True, "late")),
        (Tree, '{"day": "2026-01-02"}', Tree(datetime.date(2026, 1, 2))),
        (Invoice, '{"total": "1.50"}', Invoice(total=Decimal("1.50"))),
        (list[int], "[1, 2]", [1, 2]),
    ],
)
async def test_the_output_has_the_type(kind, text, expected, autojump_clock):
    async with host_with(ScriptedModel(text)) as host:
        assert (await host.ask("a", "Well?", output=kind, id="1")).output == expected
        assert (await host.ask("a", "Well?", output=kind, id="1")).output == expected
        events = [event async for event in host.stream("a", "Well?", output=kind, id="1")]
        assert events[-1].output == expected
    assert parse_output(text, kind) == expected
    assert "$ref" not in schema_of(kind)


def host_with(model, **settings):
    return open_test_host(tarry.Config(agents={"a": tarry.AgentConfig(model=model, **settings)}))
