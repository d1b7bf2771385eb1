"""Turns a delivery into a write by its webhook's templates. Nothing here waits or stores.

`filter` and `address` decide who may reach an agent, and in which history. If one fails, no guess
is safe, and the delivery gets no write. The other templates only shape a delivery that was let in,
so one that fails counts as unset. An `urgent` that fails counts as true.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import attrs

from tarry.messages import limits
from tarry.messages.config.chat import room_named
from tarry.messages.config.triggers import WebhookConfig
from tarry.messages.deliveries import NAME_CHARS, as_key, digest
from tarry.messages.errors import TooLargeError
from tarry.messages.history import Message, Text
from tarry.messages.pages import KEPT_CHARS
from tarry.messages.text import clean
from tarry.messages.writes import Keyed, LatestState, Write, agent_of
from tarry.plugin import Intake, subject_name
from tarry.webhooks import schemes
from tarry.webhooks.bodies import alert_group, read_body

T = TypeVar("T")

REPEAT_SECONDS = 3_600.0  # For this long, an unchanged group of alerts is no news.
_TEMPLATE_KEYS = ("filter", "address", "coalesce_key", "text", "delivery_id", "urgent")
_PROBLEM_CHARS = 300


@attrs.frozen
class Routed:
    """The delivery is a write. `failures` has the error of each template that was left out."""

    write: Write
    failures: Mapping[str, str]
    delivery_id: str | None
    coalesce_key: str | None


@attrs.frozen
class Filtered:
    """The filter leaves the delivery out."""

    delivery_id: str | None


@attrs.frozen
class Unroutable:
    """The template under `key`, which is the filter or the address, has failed."""

    key: str
    error: str
    delivery_id: str | None  # It is None if the sender gave no id.
    text: str  # This is the start of the delivery's text.


@attrs.define
class _Rendering:
    """Renders the templates for one delivery, and owns the errors of those that fail."""

    templates: Mapping[str, Callable[[Mapping[str, Any]], Any]]
    variables: Mapping[str, Any]
    failures: dict[str, str] = attrs.Factory(dict)

    def render(self, key: str, finish: Callable[[Any], T]) -> T | None:
        """Render a template and pass its output to `finish`. Give None if it is unset or fails."""
        try:
            return finish(self.templates[key](self.variables)) if key in self.templates else None
        except Exception as error:
            self.failures[key] = clean(f"{type(error).__name__}: {error}"[:_PROBLEM_CHARS])
            return None


def _checked_text(text: str) -> str:
    if len(clean(text).encode()) > limits.WRITE_BYTES // 2:
        raise TooLargeError(f"it gave {len(text)} characters, which is too many for a message")
    return text.strip()


class DeliveryRouter:
    """Owns one webhook's compiled templates. Building it raises `ConfigError` for a bad one."""

    def __init__(self, intake: Intake, name: str, config: WebhookConfig) -> None:
        self._intake = intake
        self._name = name
        self._config = config
        self._source = f"webhook:{name}"
        self._templates = {}
        for key in _TEMPLATE_KEYS:
            if isinstance(source := getattr(config, key), str):
                # Jinja is slow to import, and many webhooks have no template.
                from tarry.webhooks.templates import compile_template

                self._templates[key] = compile_template(name, key, source)

    def route(self, headers: Mapping[str, str], data: bytes) -> Routed | Filtered | Unroutable:
        """Route a delivery whose headers are named in lower case. Raises `InvalidInputError`."""
        config, source = self._config, self._source
        body = read_body(headers, data)
        event = clean(schemes.event_name(config, headers, body.value))[:NAME_CHARS]
        proofs = schemes.PROOF_HEADERS[config.scheme]
        shown = {k: v for k, v in headers.items() if k not in proofs}
        variables = {"body": body.value, "headers": shown, "event": event}
        rendering = _Rendering(self._templates, variables)
        is_filtered = rendering.render("filter", bool) is False
        rendered_id = rendering.render("delivery_id", str.strip)
        given_id = rendered_id or schemes.delivery_id(config, headers, body.value)
        if is_filtered:
            return Filtered(given_id)
        address = rendering.render("address", self._address) or config.agent
        for guard in ("filter", "address"):
            if guard in rendering.failures:
                return Unroutable(
                    guard, rendering.failures[guard], given_id, body.text[:KEPT_CHARS]
                )
        text = rendering.render("text", _checked_text) or body.text
        key = rendering.render("coalesce_key", str.strip)
        urgent = config.may_be_urgent and rendering.render("urgent", bool) is not False
        # If any template failed, the delivery may not be what its key says, so it replaces nothing.
        keyed = None
        if key and not rendering.failures:
            keyed = Keyed(subject_name(source, as_key(key)), initial=True)
        tags = tuple(filter(None, [event, "template-failed" if rendering.failures else ""]))
        sender = f"{self._name} ({event})" if event else self._name
        message = Message(
            "user", (Text(text),), sender, source, tags, room_named(config.reply_to or "")
        )
        write_id = f"{source}:{as_key(given_id)}" if given_id else None
        write = self._intake.write(
            address, message, id=write_id, urgent=urgent, policy=config.wake, keyed=keyed
        )
        if not given_id and (group := alert_group(body.value)):
            group_key = f"{source}:{digest(group.key.encode())}"
            state = LatestState(group_key, digest(group.state), REPEAT_SECONDS)
            # The state shows a retry for what it is, as an id would. So the write may be kept in
            # memory while the store is down, with no risk of storing it twice.
            write = attrs.evolve(write, state=state, keep=True)
        return Routed(write, rendering.failures, given_id, key if keyed else None)

    def _address(self, rendered: str) -> str:
        """Make and check an address. A payload may pick the instance, but never the agent."""
        agent = agent_of(self._config.agent)
        key = rendered.strip().removeprefix(f"{agent}:")
        address = f"{agent}:{key}" if key else self._config.agent
        self._intake.agent(address)
        return address
