"""Webhooks as a plugin."""

from collections.abc import Mapping
from functools import partial

from tarry.plugin import Parts, PluginContext, ReadBody, WithStatus
from tarry.webhooks.commands import delivery_commands
from tarry.webhooks.line import DeliveryLine
from tarry.webhooks.unrouted import UnroutedDeliveries
from tarry.webhooks.webhook import Webhook


def webhooks(context: PluginContext) -> Parts:
    by_name = {}
    line = DeliveryLine(context.start_job)
    for name, config in context.config.webhooks.items():
        context.intake.check_trigger("webhooks", name, config.agent)
        by_name[name] = Webhook(
            name,
            config,
            UnroutedDeliveries(context.intake, context.writer, context.reader, name),
            intake=context.intake,
            writer=context.writer,
            alerts=context.alerts,
            line=line,
            now=context.now,
        )
    deliveries = UnroutedDeliveries(context.intake, context.writer, context.reader)
    return Parts(
        commands=delivery_commands(deliveries, by_name),
        routes={name: partial(_receive, webhook) for name, webhook in by_name.items()},
        api=by_name,
    )


async def _receive(
    webhook: Webhook, headers: Mapping[str, str], read_body: ReadBody
) -> WithStatus[object]:
    webhook.check_headers(headers)
    receipt = await webhook.receive(headers, await read_body(webhook.config.max_body_bytes))
    return WithStatus(receipt, 202) if receipt else WithStatus({"filtered": True}, 200)
