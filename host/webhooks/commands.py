"""The commands for unrouted deliveries. Unlike `/hooks/`, they need a token.

Such a delivery has no address yet, so the token must cover every address.
"""

from collections.abc import Mapping
from contextlib import suppress

import attrs

from tarry.messages.deliveries import Redelivery, Unrouted
from tarry.messages.errors import NotFoundError
from tarry.plugin import Command
from tarry.webhooks.unrouted import UnroutedDeliveries
from tarry.webhooks.webhook import Webhook


@attrs.frozen
class WholeDelivery(Unrouted):
    """An unrouted delivery, with the headers and the body that it came with."""

    headers: dict[str, str]
    body: str


def delivery_commands(
    deliveries: UnroutedDeliveries, webhooks: Mapping[str, Webhook]
) -> list[Command]:
    async def through_its_webhook(delivery: Unrouted) -> Redelivery:
        if webhook := webhooks.get(delivery.webhook):
            return await webhook.redeliver(delivery.id)
        problem = f"webhooks.{delivery.webhook} is not in this host's config"
        return Redelivery(delivery.id, "failed", problem=problem)

    async def show(id: str) -> WholeDelivery:
        """Show an unrouted delivery in full."""
        delivery = await deliveries.find(id)
        stored = await deliveries.request_of(delivery)
        body = stored.decode_body().decode(errors="replace")
        return WholeDelivery(**attrs.asdict(delivery), headers=stored.headers, body=body)

    async def redeliver(id: str) -> Redelivery:
        """Put an unrouted delivery through the host's present config, once."""
        return await through_its_webhook(await deliveries.find(id))

    async def redeliver_all() -> list[Redelivery]:
        """Put every unrouted delivery through the host's present config, oldest first."""
        results = []
        for delivery in await deliveries.listed():
            with suppress(NotFoundError):  # Someone else has dealt with it meanwhile.
                results.append(await through_its_webhook(delivery))
        return results

    async def discard(id: str) -> bool:
        """Give up on an unrouted delivery."""
        await deliveries.discard(id)
        return True

    one, every = "/deliveries/{id}", "POST /deliveries/redeliver"
    return [
        Command("delivery.list", deliveries.listed, "read", "GET /deliveries", key="deliveries"),
        Command("delivery.redeliver", redeliver, "manage", f"POST {one}/redeliver"),
        Command("delivery.redeliver_all", redeliver_all, "manage", every, key="deliveries"),
        Command("delivery.discard", discard, "manage", f"POST {one}/discard", key="discarded"),
        Command("delivery.get", show, "read", f"GET {one}"),
    ]
