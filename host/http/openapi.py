"""`GET /openapi.json`: the table of commands, and the routes beside it, as OpenAPI 3.1."""

import inspect
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import attrs

from tarry.api.bodies import MessageBody
from tarry.api.installation import VERSION
from tarry.commands.command import PATH_PARAMETER, Command
from tarry.commands.table import CommandTable
from tarry.http.schemas import Schema, Schemas, object_schema
from tarry.http.wire import STATUSES
from tarry.messages.status import HostMode
from tarry.messages.writes import Receipt

_MESSAGES = MessageBody | list[MessageBody]
_TEXT: Schema = {"type": "string"}
_NULL: Schema = {"type": "null"}


@attrs.frozen
class ErrorBody:
    """The body of every refusal, as `wire.describe_error` makes it."""

    error: str
    code: str
    receipt: Receipt | None = None
    host_mode: HostMode | None = None
    commands: tuple[str, ...] = ()
    verdicts: dict[str, str] | None = None


def document(commands: CommandTable) -> Schema:
    """Describe a host's API. The hooks are in it even if another port serves them."""
    inputs = [field.type for command in commands for field in command.fields.values()]
    schemas = Schemas([_MESSAGES, *inputs])
    error = schemas.of_result(ErrorBody)
    paths: dict[str, Schema] = {}
    for command in commands:
        paths.setdefault(command.path, {})[command.method.lower()] = _operation(command, schemas)
    _allow_lists(paths[commands.find("message.send").path]["post"], schemas, error)
    export = paths[commands.find("agent.export").path]["get"]
    export["responses"]["200"]["content"]["text/markdown"] = {"schema": _TEXT}
    refusals = {}
    for status in set(STATUSES.values()):
        codes = ", ".join(code for code in STATUSES if STATUSES[code] == status)
        refusals[str(status)] = _response(f"{HTTPStatus(status).phrase}: {codes}.", error)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Tarry", "version": VERSION},
        "security": [{"bearer": []}, {"header": []}],
        "paths": paths | _other_paths(),
        "components": {
            "schemas": schemas.named,
            "responses": dict(sorted(refusals.items())),
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer"},
                "header": {"type": "apiKey", "in": "header", "name": "x-admin-token"},
            },
        },
    }


def _operation(command: Command, schemas: Schemas) -> Schema:
    about = inspect.getdoc(getattr(command.handler, "func", command.handler)) or command.name
    summary, _, description = about.partition("\n\n")
    result = schemas.of_result(command.result_type)
    if command.key:
        result = object_schema({command.key: result}, [command.key])
    operation: Schema = {
        "operationId": command.name,
        "summary": " ".join(summary.split()),
        **({"description": description} if description else {}),
        "parameters": [],
        "responses": _responses(
            {status: _response(HTTPStatus(status).phrase, result) for status in command.statuses}
        ),
        "x-right": command.right,
        "x-parameters": list(command.fields),  # `tarry call` lists these.
        **({} if command.right else {"security": []}),
    }
    in_path, in_body = PATH_PARAMETER.findall(command.path), {}
    for name, field in command.fields.items():
        schema = _with_default(schemas.of_input(field.type), field.default)
        if name in in_path:
            operation["parameters"].append(_parameter(name, "path", schema))
        elif command.method in ("GET", "DELETE"):
            operation["parameters"].append(_parameter(name, "query", schema, field.required))
        else:
            in_body[name] = schema if field.required else _or_null(schema)
    if in_body:
        required = [name for name in in_body if command.fields[name].required]
        body = object_schema(in_body, required) | {"additionalProperties": False}
        operation["requestBody"] = {"required": bool(required), "content": _content(body)}
    return operation


def _allow_lists(send: Schema, schemas: Schemas, error: Schema) -> None:
    """At its own route, `message.send` also takes a list, and has a query."""
    receipt, receipts = schemas.of_result(Receipt), schemas.of_result(list[Receipt])
    send["parameters"].append(_parameter("wait", "query", {"type": "boolean", "default": False}))
    send["parameters"].append(_parameter("stream", "query", {"type": "boolean", "default": False}))
    send["requestBody"] = {"required": True, "content": _content(schemas.of_input(_MESSAGES))}
    send["responses"] |= {
        "200": _response("The wait has ended.", {"anyOf": [receipt, receipts]}),
        "202": _response("Each write is on disk.", {"anyOf": [receipt, receipts]}),
        "503": _response("A write is not on disk. Send it again.", {"anyOf": [error, receipts]}),
    }
    send["responses"]["200"]["content"]["text/event-stream"] = {"schema": {}}


def _other_paths() -> dict[str, Schema]:
    """The routes that are not one command's."""

    def operation(
        summary: str, right: str | None, answers: Mapping[int, Schema], *parameters: Schema
    ) -> Schema:
        fields = {"summary": summary, "parameters": list(parameters), "x-right": right}
        return {**fields, "responses": _responses(answers), **({} if right else {"security": []})}

    def ok(media_type: str, schema: Schema) -> dict[int, Schema]:
        return {200: {"description": "OK", "content": {media_type: {"schema": schema}}}}

    name = _parameter("name", "path", _TEXT)
    narrowing = _parameter("names", "query", _TEXT), _parameter("address", "query", _TEXT)
    taken = {
        200: _response("It was dropped by a filter.", {}),
        202: _response("It is on disk.", {}),
    }
    upgraded = {101: {"description": "The WebSocket is open."}}
    hook = operation("Deliver a webhook, with its own proof and no token.", None, taken, name)
    stream = ok("text/event-stream", {})
    write = _parameter("address", "path", _TEXT), _parameter("id", "path", _TEXT)
    return {
        "/agents/{address}/messages/{id}/stream": {
            "get": operation("Stream the turn that reads a write.", "read", stream, *write)
        },
        "/events": {"get": operation("Stream the host's events.", "read", stream, *narrowing)},
        "/ws": {
            "get": operation(
                "Open the WebSocket. Only its events need the right.", "read", upgraded, *narrowing
            )
        },
        "/metrics": {
            "get": operation("Give metrics for Prometheus.", "metrics", ok("text/plain", _TEXT))
        },
        "/openapi.json": {
            "get": operation("Describe this API.", "read", ok("application/json", {}))
        },
        "/hooks/{name}": {"post": hook | {"requestBody": {"content": _content({})}}},
    }


def _with_default(schema: Schema, default: Any) -> Schema:
    is_plain = type(default) in (str, int, float, bool)
    return {**schema, "default": default} if is_plain else schema


def _or_null(schema: Schema) -> Schema:
    """In a body, a null is as good as an absent option."""
    return schema if _NULL in schema.get("anyOf", ()) else {"anyOf": [schema, _NULL]}


def _parameter(name: str, place: str, schema: Schema, required: bool = False) -> Schema:
    if "anyOf" in schema:  # A URL has no way to say null.
        schema = {**schema, "anyOf": [it for it in schema["anyOf"] if it != _NULL]}
    if place == "path" and schema.get("type") == "string":
        schema = {"minLength": 1, **schema}
    return {"name": name, "in": place, "required": required or place == "path", "schema": schema}


def _content(schema: Schema) -> Schema:
    return {"application/json": {"schema": schema}}


def _response(description: str, schema: Schema) -> Schema:
    return {"description": description, "content": _content(schema)}


def _responses(answers: Mapping[int, Schema]) -> Schema:
    refusals = {each: {"$ref": f"#/components/responses/{each}"} for each in STATUSES.values()}
    return {str(status): answer for status, answer in sorted({**refusals, **answers}.items())}
