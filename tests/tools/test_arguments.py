"""A parameter's constraints are shown to the model and enforced, or the tool is refused."""

import dataclasses
import datetime
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, NamedTuple, NewType, NotRequired, TypedDict

import annotated_types
import attrs
import jsonschema
import msgspec
import pydantic
import pydantic.v1
import pytest
from pydantic import BaseModel, Field

from tarry import ConfigError
from tarry.messages.errors import InvalidInputError
from tarry.tools.functions import inspect_function
from tests.tools.calling import bound

pytestmark = pytest.mark.filterwarnings("error")
Small = Annotated[int, Field(le=100)]
MetaSmall = Annotated[int, msgspec.Meta(le=100)]


def taking(hint, *default):
    def pay(amount):
        return amount

    pay.__annotations__, pay.__defaults__ = {"amount": hint}, default
    return pay


def schema_of(tool):
    return inspect_function(tool).spec.schema


class Model(BaseModel):
    n: int = Field(le=100)


@pydantic.dataclasses.dataclass
class Checked:
    n: Small


@dataclasses.dataclass
class Plain:
    n: "Small"


@dataclasses.dataclass
class Defaulted:
    n: int = Field(1, le=100)


class Tree(TypedDict):
    n: Small
    children: NotRequired[list["Tree"]]


class Pair(NamedTuple):
    n: Small


@attrs.define
class AttrsWithField:
    n: Small


class StructWithField(msgspec.Struct):
    n: Small


class StructWithMeta(msgspec.Struct):
    n: MetaSmall


class ModelWithMeta(BaseModel):
    n: MetaSmall


class OldModel(pydantic.v1.BaseModel):
    n: int


def bare(n):
    return n


def named(n):
    return {"n": n}


@pytest.mark.parametrize(
    ("tool", "shape"),
    [
        (taking(Small), bare),
        (taking(MetaSmall), bare),
        (taking(int, Field(le=100)), bare),
        (taking(MetaSmall, Field(ge=0)), bare),
        (taking(Small | None, None), bare),
        (taking(pydantic.conint(le=100)), bare),
        (taking(Annotated[int, annotated_types.Le(100)]), bare),
        (taking(Annotated[int, annotated_types.Interval(le=100)]), bare),
        (taking(NewType("Cents", Small)), bare),
        (taking(list["Small"]), lambda n: [n]),
        (taking(list[MetaSmall | Path]), lambda n: [n]),
        (taking(Pair), lambda n: [n]),
        (taking(dict[str, Small]), named),
        (taking(Model), named),
        (taking(Annotated[Model, msgspec.Meta(description="It")]), named),
        (taking(Checked), named),
        (taking(Plain), named),
        (taking(Defaulted), named),
        (taking(StructWithMeta), named),
        (taking(Tree | None), lambda n: {"n": 1, "children": [{"n": n}]}),
    ],
)
def test_a_constraint_is_shown_and_enforced(tool, shape):
    validator = jsonschema.Draft202012Validator(schema_of(tool))
    assert validator.is_valid({"amount": shape(100)}) and bound(tool, amount=shape(100))()
    assert not validator.is_valid({"amount": shape(99999)})
    with pytest.raises(InvalidInputError, match=r"100.* at `\$\.amount"):
        bound(tool, amount=shape(99999))


@pytest.mark.parametrize(
    ("tool", "cure"),
    [
        (taking(sqlite3.Connection), "functools.partial"),
        (taking(Callable[[], int]), "functools.partial"),
        (taking(Annotated[sqlite3.Connection, msgspec.Meta(title="It")]), "functools.partial"),
        (taking(AttrsWithField), "Make AttrsWithField a dataclass"),
        (taking(StructWithField), "Make StructWithField a dataclass"),
        (taking(ModelWithMeta), "pydantic.Field"),
        (taking(OldModel), "pydantic.v1"),
        (taking(int, pydantic.v1.Field(le=1)), "pydantic.v1"),
        (taking(Annotated[datetime.datetime, annotated_types.Timezone(...)]), "AwareDatetime"),
        (taking(Annotated[str, msgspec.Meta(le=1)]), "Change its annotation"),
        (taking("Undefined"), "TYPE_CHECKING"),
        (taking(list["Undefined"]), "TYPE_CHECKING"),  # noqa: F821
    ],
)
def test_what_cannot_be_checked_names_the_tool_the_parameter_and_the_cure(tool, cure):
    with pytest.raises(ConfigError, match=f"'pay'.*'amount'.*{cure}") as caught:
        inspect_function(tool)
    assert "schema_hook" not in str(caught.value)


def test_each_parameter_has_its_own_checker_in_one_schema():
    @dataclasses.dataclass
    class Model:  # It has the name of the pydantic model.
        word: str

    def mixed(
        schema: globals()["Model"],
        other: Model,
        _path: Path = Path("here"),
        sender: str = Field("me", alias="from"),
        tags: list[str] = Field(default_factory=list),  # noqa: B008
    ):
        return schema.n, other.word, _path, sender, tags

    schema, given = schema_of(mixed), {"schema": {"n": 1}, "other": {"word": "w"}}
    assert list(schema["properties"]) == ["schema", "other", "_path", "from", "tags"]
    assert schema["required"] == ["schema", "other"]
    jsonschema.validate(given, schema)
    assert bound(mixed, **given)() == (1, "w", Path("here"), "me", [])
    assert bound(mixed, **given, **{"from": "you", "_path": "a"})()[2:4] == (Path("a"), "you")
    with pytest.raises(InvalidInputError, match="unknown field `sender`"):
        bound(mixed, **given, sender="you")
    with pytest.raises(InvalidInputError, match="missing required field `schema`"):
        bound(mixed, other={"word": "w"})


def test_a_described_path_is_a_path():
    tool = taking(Annotated[Path, msgspec.Meta(description="A file")])
    assert schema_of(tool)["properties"]["amount"]["description"] == "A file"
    assert bound(tool, amount="a/b")() == Path("a/b")


def test_a_strict_model_takes_a_date_as_text():
    class Day(BaseModel, strict=True):
        on: datetime.date

    assert bound(taking(Day), amount={"on": "2027-01-02"})().on == datetime.date(2027, 1, 2)


def test_a_validator_that_raises_anything_refuses_the_call():
    with pytest.raises(InvalidInputError, match="KeyError: 'x'"):
        bound(taking(Annotated[str, pydantic.AfterValidator(lambda key: {}[key])]), amount="x")


def test_many_errors_are_counted():
    with pytest.raises(InvalidInputError, match=r"and 990 more$"):
        bound(taking(list[Small]), amount=[101] * 1000)


def test_a_plain_signature_keeps_its_schema():
    assert schema_of(taking(Annotated[list[int], "a note"] | None, None)) == {
        "type": "object",
        "properties": {
            "amount": {
                "anyOf": [{"type": "array", "items": {"type": "integer"}}, {"type": "null"}],
                "default": None,
            }
        },
        "required": [],
        "additionalProperties": False,
    }


@pytest.mark.parametrize(
    "docstring",
    [
        "Pay.\n\nArgs:\n    amount (int): In\n        cents.\n    gone: No more.",
        "Pay.\n\nParameters\n----------\namount, gone : int\n    In cents.",
        "Pay.\n\n:param amount: In cents.",
        ":param int amount: In cents.",
    ],
)
@pytest.mark.parametrize(
    ("hint", "description"),
    [
        (int, "In cents."),
        (Small, "In cents."),
        (Annotated[int, Field(description="Mine")], "Mine"),
        (Annotated[int, msgspec.Meta(description="Mine")], "Mine"),
    ],
)
def test_the_docstring_describes_what_has_no_description(docstring, hint, description):
    tool = taking(hint)
    tool.__doc__ = docstring
    spec = inspect_function(tool).spec
    assert spec.description == docstring
    assert spec.schema["properties"]["amount"]["description"] == description


def test_a_malformed_docstring_is_still_the_description():
    tool = taking(int)
    tool.__doc__ = "Pay.\n\nArgs:\n    whatever you like\n\n:param"
    assert inspect_function(tool).spec.description == tool.__doc__
