"""The secrets that a host knows, and masking them in text."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlsplit

import attrs

from tarry.messages import json
from tarry.messages.config import AgentConfig, Config

SHORTEST_SECRET = 8  # Masking a shorter one would blank out ordinary words.
MASK = "[hidden]"

_SECRET_NAME = re.compile(
    r"(key|token|secret|(?<!by)pass|passw(or)?d|passphrase|credentials?|auth|authorization|cookie"
    r"|sig|signature|webhook|(?<![a-z])pat|reply_url|page_to)$",
    re.IGNORECASE,
)
_RANDOM_WORD = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+=-][\w+=.:/-]{15,}")
_BASE64 = re.compile(r"(?=.*[A-Z])[A-Za-z0-9+/=]{20,}")
_AUTH_SCHEME = re.compile(r"^(bearer|basic|token|bot) +", re.IGNORECASE)


class Secrets:
    """Owns a set of secrets, each in the forms that it takes in URLs and in JSON."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._forms: list[str] = []
        self.add(*secrets)

    def add(self, *secrets: str) -> None:
        forms = set(self._forms)
        for secret in secrets:
            if len(secret) >= SHORTEST_SECRET:
                data = secret.encode(errors="replace")
                forms |= {secret, quote(data), quote_plus(data), json.lenient_dumps(secret)[1:-1]}
        self._forms = sorted(forms, key=len, reverse=True)  # One secret may hold another.

    def mask(self, text: str) -> str:
        for form in self._forms:
            if form in text:
                text = text.replace(form, MASK)
        return text


def find_secrets(config: Config | AgentConfig, environment: Mapping[str, str]) -> Iterator[str]:
    """The secrets in a config and in the environment.

    A server's `env` or a plugin's options also hold folders and regions, and a tool's result would
    be wrong with those masked. So a value counts only if its name, its place in a URL or, in the
    config, its random look says that it is a secret.
    """
    for name, value in environment.items():
        yield from _secrets_in(name, value)
    for name, value in private_settings(config):
        yield from _secrets_in(name, value)
        if "://" not in value and _RANDOM_WORD.fullmatch(value):
            yield value


def private_settings(
    value: object, name: str = "", *, is_private: bool = False
) -> Iterator[tuple[str, str]]:
    """The strings of a config that its classes keep out of their `repr`, each with its key."""
    if isinstance(value, str):
        if is_private:
            yield name, value
    elif attrs.has(cls := type(value)):
        for field in attrs.fields(cls):
            item = getattr(value, field.name, None)
            yield from private_settings(item, field.name, is_private=is_private or not field.repr)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from private_settings(item, str(key), is_private=is_private)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from private_settings(item, name, is_private=is_private)


def _secrets_in(name: str, value: str) -> Iterator[str]:
    is_path = value.startswith(("/", "~/", "./")) and not _BASE64.fullmatch(value)
    if _SECRET_NAME.search(name) and not is_path:
        yield from (value.strip(), _AUTH_SCHEME.sub("", value.strip()))
        # Prints are masked line by line, so each line of a key in PEM form is a secret too.
        yield from filter(_BASE64.fullmatch, value.split())
    if "://" in value:
        with suppress(ValueError):
            url = urlsplit(value)
            if url.password:
                yield from (url.password, unquote(url.password))
            yield from (item for key, item in parse_qsl(url.query) if _SECRET_NAME.search(key))
            if _SECRET_NAME.search(name):  # A webhook's path is its secret, and errors quote it.
                yield from filter(_RANDOM_WORD.fullmatch, url.path.split("/"))
