"""Wake rules: which writes start a turn, and when."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Literal

import attrs

from tarry.messages.config.type_check import check_types
from tarry.messages.errors import ConfigError
from tarry.messages.history import Message
from tarry.messages.writes import AT_ONCE, WakeTiming


@attrs.frozen(kw_only=True, field_transformer=check_types)
class WakeRule:
    """When to wake for the writes that meet all of the conditions that are set, which are globs."""

    wake: Literal["always", "never", "debounce", "rate_limit"]
    source: str | None = None
    channel: str | None = None
    tags: Sequence[str] = ()  # One matching tag is enough.
    tags_all: Sequence[str] = ()
    tags_none: Sequence[str] = ()
    quiet_seconds: float = 5.0
    longest_wait_seconds: float = 60.0
    interval_seconds: float = 60.0

    def __attrs_post_init__(self) -> None:
        for key in ("quiet_seconds", "longest_wait_seconds", "interval_seconds"):
            if not 0 < getattr(self, key) < float("inf"):
                raise ConfigError(f"{key} must be a number above 0")

    def matches(self, message: Message) -> bool:
        def has(pattern: str) -> bool:
            return any(fnmatchcase(tag, pattern) for tag in message.tags)

        channel = message.channel
        return (
            (self.source is None or fnmatchcase(message.source, self.source))
            and (self.channel is None or bool(channel and fnmatchcase(channel.id, self.channel)))
            and (not self.tags or any(map(has, self.tags)))
            and all(map(has, self.tags_all))
            and not any(map(has, self.tags_none))
        )

    def timing(self, group: str) -> WakeTiming | None:
        match self.wake:
            case "always":
                return AT_ONCE
            case "never":
                return None
            case "debounce":
                return WakeTiming(
                    group,
                    quiet_seconds=self.quiet_seconds,
                    longest_seconds=self.longest_wait_seconds,
                )
            case "rate_limit":
                return WakeTiming(group, interval_seconds=self.interval_seconds)


WakePolicy = Literal["always", "never"] | Sequence[WakeRule]


def choose_wake(message: Message, *policies: WakePolicy) -> WakeTiming | None:
    """When a message wants a turn, or None if it wants none.

    The first rule that matches decides. The policy "always" has no rules, so the next policy
    decides.
    """
    for policy_index, policy in enumerate(policies):
        if policy == "never":
            return None
        if isinstance(policy, str):
            continue
        for rule_index, rule in enumerate(policy):
            if rule.matches(message):
                channel = message.channel.id if message.channel else ""
                return rule.timing(ascii((policy_index, rule_index, message.source, channel)))
    return AT_ONCE
