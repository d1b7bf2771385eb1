"""What `tarry check` says of a server's config, given the server's trial. Nothing here does I/O.

A *problem* is config that cannot do what it says. A *note* is for what may well be meant, such as
a grant that leaves some of a server's feature sets off.
"""

from collections.abc import Iterator
from fnmatch import fnmatchcase

import attrs

from tarry.mcp import rpc
from tarry.mcp.log import shorten
from tarry.mcp.mcpl.policy import LEGACY_LINE, Policy, RefusalError, grant_line
from tarry.mcp.trial import EVENT_CAPABILITIES, Trial
from tarry.messages.config import ServerConfig
from tarry.messages.config.server import CAPABILITIES
from tarry.plugin import Finding

# These keys say what to do with a server's events and channels, and do nothing without a grant.
_EVENT_KEYS = ("wake", "channels", "open_channels", "publish_as_notification", "coalescing")


@attrs.frozen
class Review:
    """Compares one server's config with what the server showed in its trial."""

    name: str
    config: ServerConfig
    trial: Trial
    has_agents: bool  # Some agent lists the server.

    def findings(self) -> list[Finding]:
        if self.trial.error:
            found = [Finding(f"servers.{self.name} failed: {self.trial.error}")]
        else:
            found = [*self._review_disable(), *self._review_grant()]
        if count := self.trial.dropped_events:
            text = (
                f"servers.{self.name} sent {count:,} event{'s' * (count != 1)} during the check, "
                "which stores none. What the server does not send again has been dropped."
            )
            found.append(Finding(text, is_problem=False))
        return found

    @property
    def _policy(self) -> Policy:
        return Policy.offered(self.config, self.trial.manifest or {})

    @property
    def _has_mcpl(self) -> bool:
        """With `legacy`, the grant holds even for a server that does not say that it has MCPL."""
        return not self.config.over_http and (self.trial.manifest is not None or self.config.legacy)

    @property
    def _why_no_mcpl(self) -> str:
        if self.config.over_http:
            return "HTTP carries tools only, and MCPL needs a command or a ws:// or wss:// url"
        return "the server does not speak MCPL"

    def _no_effect(self, key: str, why: str) -> Finding:
        return Finding(f"servers.{self.name}.{key} has no effect, as {why}.")

    def _advice(self, why: str, line: str, *, is_problem: bool = True) -> Finding:
        how = f"To allow that, set this under [servers.{self.name}]: {shorten(line)}"
        return Finding(f"servers.{self.name}: {shorten(why)}. {how}", is_problem)

    def _review_disable(self) -> Iterator[Finding]:
        known = {*self._policy.declared, *self.trial.pushed_feature_sets}
        for pattern in self.config.disable:
            if any(fnmatchcase(name, pattern) for name in known):
                continue
            why = self._why_no_mcpl
            if self._has_mcpl:
                names = shorten(", ".join(sorted(known))) or "none"
                why = f"{pattern!r} matches no feature set. The server has: {names}"
            if any(fnmatchcase(tool, pattern) for tool in self.trial.tools):
                why += ". It switches off feature sets, not tools. To guard a tool, use approve"
            elif self._has_mcpl and self.config.legacy and not known:
                continue  # The server may push under names that it never declares.
            yield self._no_effect("disable", why)

    def _review_grant(self) -> Iterator[Finding]:
        config = self.config
        if config.over_http and config.allow_host_commands:
            yield self._no_effect("allow_host_commands", self._why_no_mcpl)
        if config.over_http and config.may:
            yield self._no_effect("may", self._why_no_mcpl)
        if not config.granted:
            yield from self._review_missing_grant()
        elif not self._has_mcpl:
            unless = (
                "" if config.over_http else f". If it does without saying so, set {LEGACY_LINE}"
            )
            yield self._no_effect("grant", f"{self._why_no_mcpl}{unless}")
        elif self.trial.receipt == "refused":
            lines = [refusal.config_line for refusal in self._policy.refusals()]
            reason = self.trial.refusal_reason
            why = f"it refuses the policy that its grant and disable make ({reason})"
            plain = Finding(f"servers.{self.name}: {shorten(why)}.")
            yield self._advice(why, lines[0]) if lines else plain
        elif self.trial.receipt == "missing" and not config.legacy:
            why = "it gives no receipt for featureSets/update, so all its events would be refused"
            yield self._advice(why, LEGACY_LINE)
        elif self._policy.capabilities == {"tools"}:
            why = "it advertises nothing that its grant names"
            offered = self._advertised()
            yield self._advice(why, grant_line(self.config, offered) if offered else LEGACY_LINE)
        else:
            yield from self._review_feature_sets()
            yield from self._review_channels()
            if not self.has_agents and self._policy.capabilities & EVENT_CAPABILITIES:
                yield self._no_effect("grant", f"no agent has {self.name!r} among its servers")

    def _advertised(self) -> list[str]:
        """List the capabilities that the server advertises and that a grant could name."""
        widest = attrs.evolve(self.config, grant=CAPABILITIES, legacy=False)
        offered = Policy.offered(widest, self.trial.manifest or {}).capabilities
        return [path for path in CAPABILITIES if path in offered]

    def _review_missing_grant(self) -> Iterator[Finding]:
        """A server without a grant gives tools only, which is fine unless events are expected."""
        config, offered = self.config, self._advertised()
        keys = [key for key in _EVENT_KEYS if _is_set(config, key)]
        is_pushing = any(
            not self._policy.is_disabled(name) for name in self.trial.pushed_feature_sets
        )
        if is_pushing:
            line = grant_line(self.config, offered or ["pushEvents"])
            yield self._advice("it pushes events, and without a grant each is refused", line)
        elif EVENT_CAPABILITIES.intersection(offered):
            is_needed = bool(keys) or config.legacy or not self.trial.tools
            why = "it has events to send, and without a grant it gives tools only"
            yield self._advice(why, grant_line(self.config, offered), is_problem=is_needed)
        else:
            why = "the server has no grant" if self._has_mcpl else self._why_no_mcpl
            yield from (self._no_effect(key, why) for key in keys)

    def _review_feature_sets(self) -> Iterator[Finding]:
        """A set that is off is a problem if that leaves the grant, or a push, without any use."""
        policy = self._policy
        granted, enabled = policy.capabilities - {"tools"}, set(policy.update_params()["enabled"])
        refusals = policy.refusals()
        using_grant = {name for name, uses in policy.declared.items() if uses & granted}
        fatal = []
        if not using_grant & enabled:
            fatal = [each for each in refusals if each.data["featureSet"] in using_grant]
        problems = {str(each): each.config_line for each in (*fatal, *self._refused_pushes())}
        for why, line in problems.items():
            yield self._advice(why, line)
        for refusal in refusals:
            if str(refusal) not in problems:
                yield self._advice(str(refusal), refusal.config_line, is_problem=False)

    def _refused_pushes(self) -> list[RefusalError]:
        """List why the pushes of the trial would be refused.

        If the grant is meant for pushes and no feature set may push, add each set's reason too.
        """
        policy, config = self._policy, self.config
        seen = [self._push_refusal(name) for name in sorted(self.trial.pushed_feature_sets)]
        refusals = [each for each in seen if each]
        has_only_pushes = policy.capabilities == {"tools", "pushEvents"}
        is_asked_for = "pushEvents" in config.grant or has_only_pushes
        if config.legacy or "pushEvents" not in policy.capabilities or not is_asked_for:
            return refusals
        if not policy.declared:
            why = "it declares no feature set, so every push would be refused"
            return refusals or [RefusalError(rpc.UNKNOWN_FEATURE_SET, why, LEGACY_LINE)]
        pushers = [name for name, uses in policy.declared.items() if "pushEvents" in uses]
        names = [name for name in pushers or policy.declared if not self._policy.is_disabled(name)]
        set_refusals = [refusal for name in names if (refusal := self._push_refusal(name))]
        return refusals + set_refusals if len(set_refusals) == len(names) else refusals

    def _push_refusal(self, feature_set: str) -> RefusalError | None:
        """Say why a push would be refused. One that `disable` refuses is meant, and gives None."""
        try:
            if not self._policy.is_disabled(feature_set):
                self._policy.require_push(feature_set)
        except RefusalError as refusal:
            return refusal
        return None

    def _review_channels(self) -> Iterator[Finding]:
        """Find the capabilities that `open_channels` or incoming messages need and do not have."""
        policy = self._policy
        if self.config.open_channels:
            why, is_problem = "open_channels opens nothing", True
            needed = ["channels.register", "channels.lifecycle"]
        elif "channels.incoming" in policy.capabilities:
            why, is_problem = "no channel can speak", "pushEvents" not in policy.capabilities
            needed = ["channels.register"]
        else:
            return
        if missing := [path for path in needed if path not in policy.capabilities]:
            ungranted = [path for path in missing if path not in self.config.granted]
            line = grant_line(self.config, ungranted) if ungranted else LEGACY_LINE
            yield self._advice(
                f"{why} without {' and '.join(missing)}", line, is_problem=is_problem
            )


def _is_set(config: ServerConfig, key: str) -> bool:
    """Whether the key has a value other than its default."""
    value, default = getattr(config, key), getattr(ServerConfig(command="any"), key)
    return bool((tuple(value) if isinstance(value, list) else value) != default)
