"""Talking to the running host. It needs the data folder, and nothing else of the config."""

import http.client
import json
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from tarry.config.file import find_data_dir
from tarry.messages.errors import TarryError
from tarry.process.access import NoHostError, find_url, read_token

_ANSWER_SECONDS = 60.0


class RefusedError(TarryError):
    """The host's answer was an error. `answer` is its JSON: `error`, `code` and perhaps more."""

    def __init__(self, answer: dict[str, Any]) -> None:
        if answer.get("code") == "unauthorized":
            answer["error"] = "The host refused the token. Set TARRY_TOKEN as it is for the host."
        super().__init__(answer["error"])
        self.answer = answer


def path_of(*parts: str) -> str:
    return "".join("/" + quote(part, safe="", errors="surrogateescape") for part in parts)


class Client:
    def __init__(self, config_file: Path) -> None:
        self.data_dir = find_data_dir(config_file)

    def get(self, path: str, *, seconds: float | None = _ANSWER_SECONDS, **query: object) -> Any:
        return self._call("GET", f"{path}?{urlencode(query)}", None, seconds)

    def post(
        self, path: str, body: object = None, *, seconds: float | None = _ANSWER_SECONDS
    ) -> Any:
        return self._call("POST", path, json.dumps(body or {}).encode(), seconds)

    def _call(self, method: str, target: str, body: bytes | None, seconds: float | None) -> Any:
        url = find_url(self.data_dir)
        headers = {"x-admin-token": read_token(self.data_dir), "content-type": "application/json"}
        with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=seconds)) as host:
            try:
                host.request(method, target, body, headers)
                response = host.getresponse()
                answer = json.load(response)
            except ConnectionRefusedError:
                raise NoHostError(
                    f"No host is running at {url}. Start one with `tarry run`."
                ) from None
            except (OSError, ValueError, http.client.HTTPException) as error:
                raise TarryError(f"The host at {url} gave no answer: {error}") from None
        if response.status >= 400:
            raise RefusedError(answer)
        return answer
