"""Memory and skills as plugins."""

from tarry.plugin import Parts, PluginContext


def memory(context: PluginContext) -> Parts:
    return Parts()


def skills(context: PluginContext) -> Parts:
    return Parts()
