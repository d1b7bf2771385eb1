"""What a server may do: its grant, cut down to what it advertises.

The grant is the boundary. Feature sets are the server's own account of itself, and can only
narrow it, which is why `legacy` can set them aside and stay safe.
"""

import json
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

import attrs

from tarry.mcp import rpc
from tarry.mcp.log import ServerLog
from tarry.mcp.rpc import Json, RpcError
from tarry.messages.config import ServerConfig
from tarry.messages.config.server import CAPABILITIES

LEGACY = "legacy = true"


class RefusalError(RpcError):
    """A refusal that the operator can lift, with one line of config."""

    def __init__(self, number: int, message: str, line: str, **data: object) -> None:
        super().__init__(number, message, **data)
        self.line = line


def log_refusal(log: ServerLog, error: RpcError) -> None:
    if isinstance(error, RefusalError):
        log.advise(str(error), error.line)
    else:
        log.warn(f"refused: {error}")


def advertisement(config: ServerConfig) -> Json:
    coalescing = config.coalescing
    return {
        "version": "0.5",
        "pushEvents": True,
        "inferenceLifecycle": True,
        "channels": {"register": True, "lifecycle": True, "publish": True, "incoming": True},
        "featureSets": True,
        "eventCoalescing": {
            "pushEvents": True,
            "channelsIncoming": True,
            "deferred": coalescing.deferred,
            "channelScopedPush": coalescing.channel_scoped_push,
            "retryWindowMs": coalescing.retry_window_seconds * 1_000,
        },
    }


def _advertises(node: Any, path: str) -> bool:
    """`true` stands for every leaf beneath it."""
    for segment in path.split("."):
        if isinstance(node, dict):
            node = node.get(segment)
    return node is True or isinstance(node, dict)


def _declared(feature_sets: Any) -> dict[str, frozenset[str]]:
    """Each feature set's `uses`. Older servers list the sets, each with its `name`."""
    if isinstance(feature_sets, list):
        feature_sets = {str(s.get("name")): s for s in feature_sets if isinstance(s, dict)}
    declared = {}
    for name, each in feature_sets.items() if isinstance(feature_sets, dict) else ():
        uses = each.get("uses") if isinstance(each, dict) else None
        declared[name] = frozenset(map(str, uses) if isinstance(uses, list) else ())
    return declared


@attrs.frozen
class Policy:
    config: ServerConfig
    capabilities: frozenset[str] = frozenset({"tools"})
    declared: Mapping[str, frozenset[str]] = attrs.Factory(dict)
    withheld: bool = False  # The server gave no receipt, or refused, so it has tools only.

    @classmethod
    def offered(cls, config: ServerConfig, manifest: Json) -> "Policy":
        granted = {path for path in config.granted if config.legacy or _advertises(manifest, path)}
        return cls(config, frozenset({"tools", *granted}), _declared(manifest.get("featureSets")))

    @classmethod
    def presumed(cls, config: ServerConfig) -> "Policy":
        """For what was accepted in an earlier run, while the server has yet to say anything."""
        return cls.offered(attrs.evolve(config, legacy=True), {})

    def narrowed(self, wider: "Policy") -> "Policy":
        """What holds until the server has answered a change: the losses, and none of the gains."""
        declared = {name: uses for name, uses in wider.declared.items() if name in self.declared}
        return Policy(wider.config, self.capabilities & wider.capabilities, declared, self.withheld)

    def update(self) -> Json:
        """The params of `featureSets/update`."""
        disabled = [name for name in self.declared if self._fault(name)]
        return {
            "effectiveCapabilities": sorted(self.capabilities),
            "enabled": [name for name in self.declared if name not in disabled],
            "disabled": disabled,
        }

    def faults(self) -> list[RpcError]:
        return [fault for name in self.declared if (fault := self._fault(name))]

    def require(self, capability: str, number: int = rpc.CAPABILITY_DENIED) -> None:
        if capability not in self.capabilities:
            message = f"the capability {capability} is denied"
            raise RefusalError(number, message, self._line_for(capability), capability=capability)

    def require_channel(self, channel_id: str) -> None:
        if not self.permits(channel_id):
            line = f"channels = {json.dumps([*self.config.channels, channel_id])}"
            message = f"the channel {channel_id} is not permitted"
            raise RefusalError(rpc.CHANNEL_NOT_PERMITTED, message, line, channelId=channel_id)

    def permits(self, channel_id: str) -> bool:
        return any(fnmatchcase(channel_id, pattern) for pattern in self.config.channels)

    def require_push(self, name: str) -> None:
        self.require("pushEvents")
        if fault := self._fault(name):
            raise fault
        if not self.config.legacy and "pushEvents" not in self.declared[name]:
            message = f"the feature set {name} does not declare that it uses pushEvents"
            raise RefusalError(rpc.CAPABILITY_DENIED, message, LEGACY, capability="pushEvents")

    def _fault(self, name: str) -> RpcError | None:
        """Why a feature set is not enabled, if it is not."""
        disabled = f"the feature set {name} is disabled"
        if self.config.disable and any(fnmatchcase(name, each) for each in self.config.disable):
            return RpcError(rpc.FEATURE_SET_DISABLED, disabled, featureSet=name)
        if self.config.legacy:
            return None
        if (uses := self.declared.get(name)) is None:
            message = f"the feature set {name} is not declared"
            return RefusalError(rpc.UNKNOWN_FEATURE_SET, message, LEGACY, featureSet=name)
        if uses and uses <= self.capabilities:
            return None
        missing = sorted(uses - self.capabilities)
        why = f"it uses {', '.join(missing)}" if missing else "its uses are not valid"
        line = self._line_for(*missing)
        return RefusalError(
            rpc.FEATURE_SET_DISABLED, f"{disabled}, as {why}", line, featureSet=name
        )

    def _line_for(self, *missing: str) -> str:
        """A wider grant if that would help. Otherwise it is the server that falls short."""
        grantable = [path for path in missing if path in set(CAPABILITIES) - self.config.granted]
        return f"grant = {json.dumps([*self.config.grant, *grantable])}" if grantable else LEGACY
