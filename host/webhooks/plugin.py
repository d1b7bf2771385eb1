"""Webhooks as a plugin."""

from tarry.plugin import Parts, PluginContext
from tarry.webhooks.unrouted import UnroutedDeliveries
from tarry.webhooks.webhook import Webhook


def webhooks(context: PluginContext) -> Parts:
    by_name = {}
    for name, config in context.config.webhooks.items():
        context.intake.check_trigger("webhooks", name, config.agent)
        by_name[name] = Webhook(
            name,
            config,
            UnroutedDeliveries(context.intake, context.writer, context.reader, name),
            intake=context.intake,
            writer=context.writer,
            alerts=context.alerts,
            start_job=context.start_job,
            now=context.now,
        )
    return Parts(api=by_name)
