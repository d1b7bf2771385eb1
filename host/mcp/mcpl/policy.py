"""What a server may do: the capabilities that its config grants and that it also advertises.

The grant is the security boundary. A server also declares *feature sets*, each of which names the
capabilities that it uses. These can only narrow the grant, so `legacy` can safely ignore them.
"""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import attrs

from tarry.mcp import rpc
from tarry.mcp.log import ServerLog
from tarry.mcp.rpc import Json, RpcError
from tarry.messages import json
from tarry.messages.config import ServerConfig
from tarry.messages.config.server import CAPABILITIES

LEGACY_LINE = "legacy = true"


class RefusalError(RpcError):
    """A refusal that the operator can lift, with one line of config."""

    def __init__(self, number: int, message: str, config_line: str, **data: object) -> None:
        super().__init__(number, message, **data)
        self.config_line = config_line


def grant_line(config: ServerConfig, added: Sequence[str]) -> str:
    """Write the line of config that adds these capabilities to the server's grant."""
    return f"grant = {json.lenient_dumps([*config.grant, *added])}"


def log_refusal(log: ServerLog, error: RpcError) -> None:
    if isinstance(error, RefusalError):
        log.advise(str(error), error.config_line)
    else:
        log.warn(f"refused: {error}")


def advertisement(config: ServerConfig) -> Json:
    """Describe the MCPL that the host supports, for the handshake."""
    coalescing = config.coalescing
    return {
        "version": "0.5",
        "pushEvents": True,
        "inferenceLifecycle": True,
        "channels": {
            "register": True,
            "lifecycle": True,
            "publish": True,
            "incoming": True,
            "acknowledge": True,
            "typing": True,
        },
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
    """Whether a manifest has a capability. `"channels": true` stands for every `channels.*`."""
    for segment in path.split("."):
        if isinstance(node, dict):
            node = node.get(segment)
    return node is True or isinstance(node, dict)


def _declared(feature_sets: Any) -> dict[str, frozenset[str]]:
    """Map each feature set to its `uses`. Older servers give a list of sets that have a `name`."""
    if isinstance(feature_sets, list):
        feature_sets = {str(s.get("name")): s for s in feature_sets if isinstance(s, dict)}
    declared = {}
    for name, each in feature_sets.items() if isinstance(feature_sets, dict) else ():
        uses = each.get("uses") if isinstance(each, dict) else None
        declared[name] = frozenset(map(str, uses) if isinstance(uses, list) else ())
    return declared


@attrs.frozen
class Policy:
    """What one server may do at one moment. Each `require` method raises `RpcError` to refuse."""

    config: ServerConfig
    capabilities: frozenset[str] = frozenset({"tools"})
    declared: Mapping[str, frozenset[str]] = attrs.Factory(dict)  # It has each set's `uses`.
    withheld: bool = False  # The server gave no receipt, or refused, so it has tools only.

    @classmethod
    def offered(cls, config: ServerConfig, manifest: Json) -> "Policy":
        """Make the policy that the host offers to a server with this manifest."""
        granted = {path for path in config.granted if config.legacy or _advertises(manifest, path)}
        return cls(config, frozenset({"tools", *granted}), _declared(manifest.get("featureSets")))

    @classmethod
    def presumed(cls, config: ServerConfig) -> "Policy":
        """Assume the whole grant, to judge events of an earlier run until the server connects."""
        return cls.offered(attrs.evolve(config, legacy=True), {})

    def narrowed(self, new: "Policy") -> "Policy":
        """Keep only what `new` allows too. That holds until the server has accepted `new`."""
        declared = {name: uses for name, uses in new.declared.items() if name in self.declared}
        return Policy(new.config, self.capabilities & new.capabilities, declared, self.withheld)

    def update_params(self) -> Json:
        """Give the params of `featureSets/update`, which tells the server this policy."""
        disabled = [name for name in self.declared if self._why_not_enabled(name)]
        return {
            "effectiveCapabilities": sorted(self.capabilities),
            "enabled": [name for name in self.declared if name not in disabled],
            "disabled": disabled,
        }

    def refusals(self) -> list[RefusalError]:
        """Say why each declared feature set is off, except those that `disable` switches off."""
        errors = map(self._why_not_enabled, self.declared)
        return [error for error in errors if isinstance(error, RefusalError)]

    def is_disabled(self, feature_set: str) -> bool:
        """Whether the config's `disable` switches this feature set off."""
        patterns = self.config.disable
        return bool(patterns) and any(fnmatchcase(feature_set, each) for each in patterns)

    def require(self, capability: str, number: int = rpc.CAPABILITY_DENIED) -> None:
        if capability not in self.capabilities:
            message = f"the capability {capability} is denied"
            raise RefusalError(
                number, message, self._line_to_allow(capability), capability=capability
            )

    def require_channel(self, channel_id: str) -> None:
        if not self.permits(channel_id):
            line = f"channels = {json.lenient_dumps([*self.config.channels, channel_id])}"
            message = f"the channel {channel_id} is not permitted"
            raise RefusalError(rpc.CHANNEL_NOT_PERMITTED, message, line, channelId=channel_id)

    def permits(self, channel_id: str) -> bool:
        return any(fnmatchcase(channel_id, pattern) for pattern in self.config.channels)

    def require_push(self, name: str) -> None:
        """Refuse unless the feature set of this name may push events."""
        self.require("pushEvents")
        if error := self._why_not_enabled(name):
            raise error
        if not self.config.legacy and "pushEvents" not in self.declared[name]:
            message = f"the feature set {name} does not declare that it uses pushEvents"
            raise RefusalError(rpc.CAPABILITY_DENIED, message, LEGACY_LINE, capability="pushEvents")

    def _why_not_enabled(self, name: str) -> RpcError | None:
        disabled = f"the feature set {name} is disabled"
        if self.is_disabled(name):
            return RpcError(rpc.FEATURE_SET_DISABLED, disabled, featureSet=name)
        if self.config.legacy:
            return None
        if (uses := self.declared.get(name)) is None:
            message = f"the feature set {name} is not declared"
            return RefusalError(rpc.UNKNOWN_FEATURE_SET, message, LEGACY_LINE, featureSet=name)
        if uses and uses <= self.capabilities:
            return None
        missing = sorted(uses - self.capabilities)
        why = f"it uses {', '.join(missing)}" if missing else "its uses are not valid"
        line = self._line_to_allow(*missing)
        return RefusalError(
            rpc.FEATURE_SET_DISABLED, f"{disabled}, as {why}", line, featureSet=name
        )

    def _line_to_allow(self, *missing: str) -> str:
        """Suggest a wider grant if that would help, or else `legacy`, as the server is at fault."""
        grantable = [path for path in missing if path in set(CAPABILITIES) - self.config.granted]
        return grant_line(self.config, grantable) if grantable else LEGACY_LINE
