"""Webhooks as a plugin."""

from collections.abc import Callable, Mapping
from functools import partial

from tarry.messages.config import Config
from tarry.messages.deliveries import FilteredDelivery
from tarry.messages.pages import Page
from tarry.messages.writes import agent_of
from tarry.plugin import Finding, Parts, PluginContext, ReadBody, WithStatus
from tarry.webhooks.commands import delivery_commands
from tarry.webhooks.filtered import FilteredLog
from tarry.webhooks.line import DeliveryLine
from tarry.webhooks.unrouted import UnroutedDeliveries
from tarry.webhooks.webhook import Webhook


def webhooks(
    context: PluginContext, *, send_page: Callable[[Page], None], can_page: Callable[[str], bool]
) -> Parts:
    by_name = {}
    line = DeliveryLine(context.start_job)
    filtered = FilteredLog(context.writer, context.now)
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
            filtered=filtered,
            send_page=send_page,
            now=context.now,
        )
    deliveries = UnroutedDeliveries(context.intake, context.writer, context.reader)
    return Parts(
        commands=delivery_commands(deliveries, by_name),
        check=partial(_check, context.config, can_page),
        routes={name: partial(_receive, webhook) for name, webhook in by_name.items()},
        api=by_name,
    )


async def _check(config: Config, can_page: Callable[[str], bool]) -> list[Finding]:
    return [
        Finding(
            f"webhooks.{name}.urgent is set, and its pages have nowhere to go. Set "
            f"agents.{agent_of(webhook.agent)}.page_to, or host.alert_webhook."
        )
        for name, webhook in config.webhooks.items()
        if webhook.may_be_urgent and not can_page(webhook.agent)
    ]


async def _receive(
    webhook: Webhook, headers: Mapping[str, str], read_body: ReadBody
) -> WithStatus[object]:
    webhook.check_headers(headers)
    receipt = await webhook.take(headers, await read_body(webhook.config.max_body_bytes))
    if isinstance(receipt, FilteredDelivery):
        return WithStatus({"filtered": True}, 200)
    return WithStatus(receipt, 202)
