"""One webhook: checking a delivery, storing it, and delivering an unrouted one again."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import assert_never

import attrs
import trio

from tarry.messages.codec import iso_time, to_json
from tarry.messages.config.triggers import WebhookConfig
from tarry.messages.deliveries import (
    FilteredDelivery,
    Redelivery,
    StoredRequest,
    Unrouted,
    UnroutedReceipt,
    as_key,
    digest,
)
from tarry.messages.errors import (
    InvalidInputError,
    NotDurableError,
    StoreUnavailableError,
    TooLargeError,
)
from tarry.messages.pages import Page
from tarry.messages.writes import Receipt, agent_of
from tarry.plugin import Alerts, Intake, Writer
from tarry.store.unrouted import Keep
from tarry.webhooks import schemes
from tarry.webhooks.bodies import GZIP_START, gunzip
from tarry.webhooks.filtered import FilteredLog
from tarry.webhooks.line import DeliveryLine
from tarry.webhooks.routing import DeliveryRouter, Filtered, Routed, Unroutable
from tarry.webhooks.unrouted import UnroutedDeliveries

_ALERT_SECONDS = 15 * 60
_PREVIEW_CHARS = 200
_ID_CHARS = 16  # An unrouted delivery's id is short, because people type it.


class Webhook:
    """Takes the deliveries to one `POST /hooks/NAME`, and owns the pauses between its alerts.

    Cancelling a call does not withdraw a write that it has submitted.
    """

    def __init__(
        self,
        name: str,
        config: WebhookConfig,
        unrouted: UnroutedDeliveries,
        *,
        intake: Intake,
        writer: Writer,
        alerts: Alerts,
        line: DeliveryLine,
        filtered: FilteredLog,
        send_page: Callable[[Page], None],
        now: Callable[[], float],
    ) -> None:
        self.name = name
        self.config = config
        self._router = DeliveryRouter(intake, name, config)
        self._unrouted = unrouted
        self._intake = intake
        self._writer = writer
        self._alerts = alerts
        self._line = line
        self._filtered = filtered
        self._send_page = send_page  # It takes a page that the store does not have.
        self._now = now
        self._quiet_until: dict[str, float] = {}

    def check_headers(self, headers: Mapping[str, str]) -> None:
        """Refuse what can be refused before a body is read. Names must be in lower case."""
        schemes.check_headers(self.config, headers, self._now())

    async def receive(
        self, headers: Mapping[str, str], body: bytes
    ) -> Receipt | UnroutedReceipt | None:
        """Return a receipt once the delivery is on disk, or None if the filter leaves it out.

        Raises `UnauthorizedError`, `InvalidInputError`, `OverloadedError` or `NotDurableError`.
        """
        outcome = await self.take(headers, body)
        return None if isinstance(outcome, FilteredDelivery) else outcome

    async def take(
        self, headers: Mapping[str, str], body: bytes
    ) -> Receipt | UnroutedReceipt | FilteredDelivery:
        """`receive`, for a caller that wants the id of a filtered delivery too."""
        headers = {name.lower(): value for name, value in headers.items()}
        self.check_headers(headers)
        if len(body) > (limit := self.config.max_body_bytes):
            raise TooLargeError(f"the body is larger than the limit of {limit} bytes")
        if body.startswith(GZIP_START):
            headers.pop("content-encoding", None)
            body = await self._line.unpack(partial(self._check_and_unpack, headers, body))
        else:
            check = partial(schemes.check_signature, self.config, headers, body)
            await self._line.check(len(body), check)
        with self._line.room_for(len(body)):
            outcome = await self._line.read(len(body), partial(self._router.route, headers, body))
            match outcome:
                case Filtered(delivery_id):
                    id = as_key(delivery_id) if delivery_id else self._intake.new_id()
                    await self._filtered.note(self.name, id)
                    return FilteredDelivery(self.name, id, iso_time(self._now()))
                case Routed():
                    return await self._accept(outcome)
                case Unroutable():
                    return await self._keep_unrouted(outcome, headers, body)
                case _:
                    assert_never(outcome)

    async def unrouted(self) -> list[Unrouted]:
        """The deliveries that wait because the filter or the address failed, oldest first."""
        return await self._unrouted.listed()

    async def redeliver(self, id: str) -> Redelivery:
        """Put an unrouted delivery through today's config. Raises `NotFoundError` if it is gone."""
        delivery = await self._unrouted.find(id)
        request = await self._unrouted.request_of(delivery)
        try:
            outcome = await self._line.read(
                len(request.body_base64),
                lambda: self._router.route(request.headers, request.decode_body()),
            )
        except InvalidInputError as error:
            return Redelivery(id, "failed", problem=str(error))
        match outcome:
            case Unroutable():
                problem = self._describe_failure(outcome.key, outcome.error)
                return Redelivery(id, "failed", problem=problem)
            case Filtered():
                await self._unrouted.release(delivery)
                await self._filtered.note(self.name, as_key(outcome.delivery_id or id))
                return Redelivery(id, "filtered")
            case Routed():
                # The write keeps the time when the delivery came. It loses its coalescing key,
                # since the write that it would replace may be newer.
                write = attrs.evolve(outcome.write, at=request.at, keyed=None)
                receipt = await self._unrouted.release(delivery, write)
                assert receipt
                self._alert_on_failures(outcome.failures, receipt)
                if receipt.duplicate:
                    return Redelivery(id, "duplicate", receipt.agent, receipt.id)
                return Redelivery(id, "delivered", receipt.agent, receipt.id)
            case _:
                assert_never(outcome)

    async def discard(self, id: str) -> None:
        """Give up on an unrouted delivery. Raises `NotFoundError` if it is gone."""
        await self._unrouted.discard(id)

    def _check_and_unpack(self, headers: Mapping[str, str], packed: bytes) -> bytes:
        """Some senders sign the bytes that they send, and others compress what they have signed."""
        body = gunzip(packed, self.config.max_body_bytes)
        if not schemes.is_signed(self.config, headers, packed):
            schemes.check_signature(self.config, headers, body)
        return body

    async def _accept(self, routed: Routed) -> Receipt:
        self._intake.check_open()
        receipt = await self._writer.submit(routed.write).wait()
        self._alert_on_failures(routed.failures, receipt)
        if not receipt.durable:
            raise NotDurableError(receipt)
        return receipt

    async def _keep_unrouted(
        self, failure: Unroutable, headers: Mapping[str, str], body: bytes
    ) -> UnroutedReceipt:
        """Store a delivery that cannot be routed, and tell the operator how to deliver it."""
        agent = self.config.agent
        name = failure.delivery_id or self._intake.new_id()
        prepare = partial(self._prepare_keep, failure, name, headers, body)
        keep = await self._line.read(len(body), prepare)
        id, problem = keep.delivery.id, keep.delivery.problem
        self._intake.check_open()
        try:
            outcome = await self._writer.commit_soon(keep)
        except StoreUnavailableError:
            raise self._refusal(keep, "the store is unavailable", body) from None
        if outcome == "full":
            why = "too many wait already (`tarry deliveries` lists them)"
            raise self._refusal(keep, why, body)
        self._alert(
            failure.key,
            f"{problem}. The delivery is kept as {id}, and no agent has seen it. Mend the config, "
            f"restart, and run `tarry redeliver {id}`. `tarry deliveries` lists all that wait.",
            id,
        )
        duplicate = outcome == "duplicate"
        return UnroutedReceipt(id, agent, "unrouted", durable=True, duplicate=duplicate)

    def _prepare_keep(
        self, failure: Unroutable, name: str, headers: Mapping[str, str], body: bytes
    ) -> Keep:
        kept_headers = schemes.without_secrets(self.config, headers)
        request = StoredRequest.of(self._now(), kept_headers, body)
        # An id may be unique only within an address, which is unknown, so the body counts too.
        id = digest(to_json([self.name, ascii(name)]) + body)[:_ID_CHARS]
        problem = self._describe_failure(failure.key, failure.error)
        delivery = Unrouted(
            id, self.name, iso_time(request.at), problem, failure.text[:_PREVIEW_CHARS]
        )
        page = None
        # The body is not what the templates expect, so what `urgent` makes of it is no guide.
        if self.config.may_be_urgent:
            why = f"a template failed, so it is kept as the unrouted delivery {id}: {problem}"
            page = Page(
                self.config.agent, id, f"webhook:{self.name}", request.at, failure.text, why
            )
        return Keep(delivery, to_json(request).decode(), failure.delivery_id, page)

    def _refusal(self, keep: Keep, why: str, body: bytes) -> NotDurableError:
        """Raise an alert for an unrouted delivery that cannot be kept, and make the 503 for it."""
        delivery = keep.delivery
        if keep.page:
            # A sender that gives no id retries with the same body, which is paged once an hour.
            hour = b"%d " % (self._now() // 3_600)
            id = delivery.id if keep.delivery_id else digest(hour + body)[:_ID_CHARS]
            fate = f"a template failed, and the delivery was refused as {why}: {delivery.problem}"
            self._send_page(attrs.evolve(keep.page, id=id, problem=fate))
        reason = f"{delivery.problem}. The delivery was refused with 503, because {why}."
        self._alert("refused", reason, delivery.id)
        problem = f"it cannot be routed, and {why}"
        return NotDurableError(
            Receipt(
                delivery.id,
                self.config.agent,
                "held",
                durable=False,
                duplicate=None,
                kept=False,
                problem=problem,
            )
        )

    def _describe_failure(self, key: str, error: str) -> str:
        return f"webhooks.{self.name}.{key} failed with {error}"

    def _alert_on_failures(self, failures: Mapping[str, str], receipt: Receipt) -> None:
        for key, error in failures.items():
            how = "as an urgent one" if key == "urgent" else "without it"
            fate = f"The delivery went to {receipt.agent} {how}."
            self._alert(key, f"{self._describe_failure(key, error)}. {fate}", receipt.id)

    def _alert(self, key: str, reason: str, id: str) -> None:
        """Raise an alert, unless this key had one lately. A sender thus cannot cause a flood."""
        if self._quiet_until.get(key, -math.inf) <= trio.current_time():
            self._quiet_until[key] = trio.current_time() + _ALERT_SECONDS
            self._alerts.alert(
                "webhook-template",
                reason,
                agent=agent_of(self.config.agent),
                data={"webhook": self.name, "key": key, "id": id},
            )
