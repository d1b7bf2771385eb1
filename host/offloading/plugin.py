"""Jobs and delegation as plugins."""

from tarry.plugin import Parts, PluginContext


def jobs(context: PluginContext) -> Parts:
    return Parts()


def delegation(context: PluginContext) -> Parts:
    return Parts()
