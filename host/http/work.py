"""Approvals, schedules, replies and deliveries are commands, and `Routes` serves them."""

from starlette.routing import BaseRoute

from tarry.api.host import Host


def routes(host: Host) -> list[BaseRoute]:
    return []
