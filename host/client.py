"""Calling the running host's commands. It needs the data folder, and nothing else of the config."""

import http.client
import re
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from tarry.config.file import find_data_dir
from tarry.messages import json
from tarry.messages.errors import TarryError
from tarry.process.access import NoHostError, find_url, read_token

ANSWER_SECONDS = 60.0

# A host has every command at `POST /commands/NAME`, so a new command needs no line here. A host of
# the first release has only these routes, and a user upgrades it with a newer command line.
OLDER_ROUTES = {
    "message.send": "POST /agents/{address}/messages",
    "message.receipt": "GET /agents/{address}/messages/{id}",
    "agent.history": "GET /agents/{address}/history",
    "agent.cancel": "POST /agents/{address}/cancel",
    "host.status": "GET /status",
    "host.quiesce": "POST /quiesce",
    "host.resume": "POST /resume",
    "host.restart": "POST /restart",
    "approval.list": "GET /approvals",
    "approval.decide": "POST /approvals/{id}",
    "schedule.list": "GET /schedules",
    "reply.list": "GET /replies",
    "reply.resend": "POST /replies/{id}/resend",
    "reply.resend_all": "POST /replies/resend",
    "reply.discard": "POST /replies/{id}/discard",
}


class RefusedError(TarryError):
    """The host's answer was an error. `answer` is its JSON: `error`, `code` and perhaps more."""

    def __init__(self, answer: dict[str, Any]) -> None:
        if answer.get("code") == "unauthorized":
            answer["error"] = (
                "The host refused the token. Set TARRY_TOKEN as it is for the host, "
                "or to a secret in [tokens]."
            )
        elif answer == {"error": "Not Found", "code": "not_found"}:  # It lacks the route.
            answer["error"] = "The running host is too old for this command. Upgrade it."
        super().__init__(answer["error"])
        self.answer = answer


def _escape(text: str) -> str:
    return quote(text, safe="", errors="surrogateescape")


def request_by_name(name: str, params: dict[str, Any]) -> tuple[str, str, bytes | None]:
    """The method, the target and the body that call any command of a host of this version."""
    return "POST", f"/commands/{_escape(name)}", json.lenient_dumps(params).encode()


def request_for(name: str, params: dict[str, Any]) -> tuple[str, str, bytes | None]:
    """As `request_by_name`, but in a form that every version takes, if there is one."""
    if name not in OLDER_ROUTES:
        return request_by_name(name, params)
    method, template = OLDER_ROUTES[name].split()
    rest = dict(params)
    path = re.sub(r"\{(\w+)\}", lambda found: _escape(rest.pop(found[1])), template)
    if method == "GET":
        return method, f"{path}?{urlencode(rest)}", None
    query = "?wait=true" if rest.pop("wait", False) else ""
    return method, path + query, json.lenient_dumps(rest).encode()


class Client:
    """Calls the host of one config file. Each call finds the host anew, and makes a connection."""

    def __init__(self, config_file: Path) -> None:
        self.data_dir = find_data_dir(config_file)

    def call(
        self, name: str, /, *, seconds: float | None = ANSWER_SECONDS, **params: object
    ) -> Any:
        """The parameters and the result are as in JSON. Raises `RefusedError` for an error."""
        return self.request(*request_for(name, params), seconds)

    def request(self, method: str, target: str, body: bytes | None, seconds: float | None) -> Any:
        url = find_url(self.data_dir)
        headers = {"x-admin-token": read_token(self.data_dir), "content-type": "application/json"}
        with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=seconds)) as host:
            try:
                host.request(method, target, body, headers)
                response = host.getresponse()
                answer = json.lenient_loads(response.read())
            except ConnectionRefusedError:
                raise NoHostError(
                    f"No host is running at {url}. Start one with `tarry run`."
                ) from None
            except (OSError, ValueError, http.client.HTTPException) as error:
                raise TarryError(f"The host at {url} gave no answer: {error}") from None
        if response.status >= 400:
            raise RefusedError(answer if "error" in answer else _unhealthy(answer))
        return answer


def _unhealthy(answer: dict[str, Any]) -> dict[str, Any]:
    """`host.health` answers 503 with a result, and not with an error."""
    problems = "; ".join(answer.get("problems", ())) or "it gave no cause"
    return {**answer, "error": f"The host is not healthy: {problems}.", "code": "unhealthy"}
