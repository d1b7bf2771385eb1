"""What `tarry check` makes of a server's config, given what the server showed in its trial. Pure.

A *problem* is config that cannot do what it says. A *note* is for what may well be meant, such as
a grant that leaves some of a server's feature sets off.
"""

import json
from collections.abc import Iterator
from fnmatch import fnmatchcase

import attrs

from tarry.mcp import rpc
from tarry.mcp.log import shorten
from tarry.mcp.mcpl.policy import LEGACY, Policy, RefusalError
from tarry.mcp.trial import EVENT_CAPABILITIES, Trial
from tarry.messages.config import ServerConfig
from tarry.messages.config.server import CAPABILITIES
from tarry.plugin import Finding

# The keys that say what to do with a server's events and channels, and do nothing without a grant.
_EVENT_KEYS = ("wake", "channels", "open_channels", "publish_as_notification", "coalescing")


@attrs.frozen
class Review:
    """The findings for one server."""

    name: str
    config: ServerConfig
    trial: Trial
    has_agents: bool  # Some agent lists the server.

    def findings(self) -> list[Finding]:
        found = [] if self.trial.error else [*self._of_disable(), *self._of_grant()]
        if self.trial.error:
            found.append(Finding(f"servers.{self.name} failed: {self.trial.error}"))
        if count := self.trial.dropped:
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

    def _useless(self, key: str, why: str) -> Finding:
        return Finding(f"servers.{self.name}.{key} has no effect, as {why}.")

    def _advice(self, why: str, line: str, *, is_problem: bool = True) -> Finding:
        how = f"To allow that, set this under [servers.{self.name}]: {shorten(line)}"
        return Finding(f"servers.{self.name}: {shorten(why)}. {how}", is_problem)

    def _grant_line(self, *more: str) -> str:
        return f"grant = {json.dumps([*self.config.grant, *more])}"

    def _of_disable(self) -> Iterator[Finding]:
        known = {*self._policy.declared, *self.trial.pushed_sets}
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
            yield self._useless("disable", why)

    def _of_grant(self) -> Iterator[Finding]:
        config = self.config
        if config.over_http and config.allow_host_commands:
            yield self._useless("allow_host_commands", self._why_no_mcpl)
        if not config.granted:
            yield from self._of_no_grant()
        elif not self._has_mcpl:
            unless = "" if config.over_http else f". If it does without saying so, set {LEGACY}"
            yield self._useless("grant", f"{self._why_no_mcpl}{unless}")
        elif self.trial.receipt == "refused":
            lines = [each.line for each in self._policy.faults() if isinstance(each, RefusalError)]
            why = f"it refuses the policy that its grant and disable make ({self.trial.refusal})"
            plain = Finding(f"servers.{self.name}: {shorten(why)}.")
            yield self._advice(why, lines[0]) if lines else plain
        elif self.trial.receipt == "missing" and not config.legacy:
            why = "it gives no receipt for featureSets/update, so all its events would be refused"
            yield self._advice(why, LEGACY)
        elif self._policy.capabilities == {"tools"}:
            why = "it advertises nothing that its grant names"
            offered = self._advertised()
            yield self._advice(why, self._grant_line(*offered) if offered else LEGACY)
        else:
            yield from self._of_feature_sets()
            yield from self._of_channels()
            if not self.has_agents and self._policy.capabilities & EVENT_CAPABILITIES:
                yield self._useless("grant", f"no agent has {self.name!r} among its servers")

    def _advertised(self) -> list[str]:
        """What the server could be granted."""
        widest = attrs.evolve(self.config, grant=CAPABILITIES, legacy=False)
        offered = Policy.offered(widest, self.trial.manifest or {}).capabilities
        return [path for path in CAPABILITIES if path in offered]

    def _of_no_grant(self) -> Iterator[Finding]:
        """A server without a grant gives tools only, which is fine unless events are expected."""
        config, offered = self.config, self._advertised()
        keys = [key for key in _EVENT_KEYS if _is_set(config, key)]
        is_pushing = any(not self._is_disabled(name) for name in self.trial.pushed_sets)
        if is_pushing:
            line = self._grant_line(*offered or ["pushEvents"])
            yield self._advice("it pushes events, and without a grant each is refused", line)
        elif EVENT_CAPABILITIES.intersection(offered):
            is_needed = bool(keys) or config.legacy or not self.trial.tools
            why = "it has events to send, and without a grant it gives tools only"
            yield self._advice(why, self._grant_line(*offered), is_problem=is_needed)
        else:
            why = "the server has no grant" if self._has_mcpl else self._why_no_mcpl
            yield from (self._useless(key, why) for key in keys)

    def _is_disabled(self, feature_set: str) -> bool:
        return any(fnmatchcase(feature_set, pattern) for pattern in self.config.disable)

    def _of_feature_sets(self) -> Iterator[Finding]:
        """A set that is off is a problem if that leaves the grant, or a push, without any use."""
        policy = self._policy
        granted, enabled = policy.capabilities - {"tools"}, set(policy.update()["enabled"])
        faults = [each for each in policy.faults() if isinstance(each, RefusalError)]
        users = {name for name, uses in policy.declared.items() if uses & granted}
        fatal = [] if users & enabled else [f for f in faults if f.data["featureSet"] in users]
        problems = {str(each): each.line for each in (*fatal, *self._refused_pushes())}
        for why, line in problems.items():
            yield self._advice(why, line)
        for fault in faults:
            if str(fault) not in problems:
                yield self._advice(str(fault), fault.line, is_problem=False)

    def _refused_pushes(self) -> list[RefusalError]:
        """The refusals of the pushes seen, and of every set if pushes are wanted and none can."""
        policy, config = self._policy, self.config
        seen = [self._push_refusal(name) for name in sorted(self.trial.pushed_sets)]
        refusals = [each for each in seen if each]
        is_asked_for = "pushEvents" in config.grant or policy.capabilities == {
            "tools",
            "pushEvents",
        }
        if config.legacy or "pushEvents" not in policy.capabilities or not is_asked_for:
            return refusals
        if not policy.declared:
            why = "it declares no feature set, so every push would be refused"
            return refusals or [RefusalError(rpc.UNKNOWN_FEATURE_SET, why, LEGACY)]
        pushers = [name for name, uses in policy.declared.items() if "pushEvents" in uses]
        names = [name for name in pushers or policy.declared if not self._is_disabled(name)]
        each_set = [refusal for name in names if (refusal := self._push_refusal(name))]
        return refusals + each_set if len(each_set) == len(names) else refusals

    def _push_refusal(self, feature_set: str) -> RefusalError | None:
        """Why a push would be refused, unless it is admitted or `disable` is what refuses it."""
        try:
            if not self._is_disabled(feature_set):
                self._policy.require_push(feature_set)
        except RefusalError as refusal:
            return refusal
        return None

    def _of_channels(self) -> Iterator[Finding]:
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
            line = self._grant_line(*ungranted) if ungranted else LEGACY
            yield self._advice(
                f"{why} without {' and '.join(missing)}", line, is_problem=is_problem
            )


def _is_set(config: ServerConfig, key: str) -> bool:
    value, default = getattr(config, key), getattr(ServerConfig(command="any"), key)
    return bool((tuple(value) if isinstance(value, list) else value) != default)
