"""Counting the alerts that a sink is spared, so that one alert can stand for them all."""

from collections.abc import Callable, Collection
from typing import Self

import attrs

from tarry.messages.status import Alert
from tarry.messages.writes import agent_of

LISTED_ADDRESSES = 100
_QUOTED_ADDRESSES = 5


@attrs.frozen
class GroupKey:
    """Alerts are grouped by their kind and agent. All of an agent's addresses count as one."""

    kind: str
    agent: str | None

    @classmethod
    def of(cls, alert: Alert) -> Self:
        return cls(alert.kind, alert.agent and agent_of(alert.agent))


@attrs.define
class AlertGroup:
    """The alerts of one group that a sink has been given lately, and those that it has not."""

    first: Alert
    passed: int = 0
    _withheld: int = 0
    _addresses: dict[str, None] = attrs.Factory(dict)
    _last: Alert | None = None

    def withhold(self, alert: Alert) -> None:
        self._withheld += 1
        self._last = alert
        if alert.agent and len(self._addresses) < LISTED_ADDRESSES:
            self._addresses[alert.agent] = None

    def erase(self, addresses: Collection[str], is_erased: Callable[[Alert], bool]) -> None:
        """Keep the count, and nothing that names one of these addresses."""
        self._addresses = {each: None for each in self._addresses if each not in addresses}
        if self._last and is_erased(self._last):
            agent = GroupKey.of(self._last).agent
            reason = "It was about an address that has been erased."
            self._last = attrs.evolve(self._last, agent=agent, reason=reason, data={})

    def take_summary(self) -> Alert | None:
        """Make one alert of those that were withheld, if any were, and forget them."""
        last, count, addresses = self._last, self._withheld, list(self._addresses)
        self._last, self._withheld, self._addresses = None, 0, {}
        if last is None or count == 1:
            return last
        where = f", at {', '.join(addresses[:_QUOTED_ADDRESSES])}" if addresses else ""
        others = " and others" if len(addresses) > _QUOTED_ADDRESSES else ""
        return attrs.evolve(
            last,
            agent=GroupKey.of(last).agent,
            reason=f"{count} more alerts of this kind{where}{others}. The last: {last.reason}",
            data={**last.data, "grouped": {"count": count, "addresses": addresses}},
        )
