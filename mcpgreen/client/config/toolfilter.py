"""Applies a config's lists of allowed and denied tools to one server's client."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, Callable, NamedTuple

from mcpgreen.client.config import hosts, search
from mcpgreen.client.config.entries import Config
from mcpgreen.errors import INVALID_PARAMS, RpcError
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import value_at
from mcpgreen.protocol.tasks import CANCEL_TOOL, WAIT_TOOL
from mcpgreen.rpc.extension import Extension, ExtensionRequest


class Rule(NamedTuple):
    """`pattern` may hold * and ?, and is compared with `prefix` and a tool's name together."""

    pattern: str
    action: str = "deny"
    prefix: str = ""

    def matches(self, tool: str) -> bool:
        """Whether it names the tool, or the tool's whole server."""
        names = [self.prefix + tool, self.prefix.rstrip("_") or tool]
        if self.prefix:
            # Hosts replace the characters that a model's API would refuse.
            names += [_plain(name) for name in names]
        pattern = self.pattern.replace("[", "[[]")
        if self.action == "deny":
            # A slip of case or of punctuation must not let the tool through.
            names, pattern = list(map(_loose, names)), _loose(pattern)
        return any(fnmatchcase(name, pattern) for name in names)

    @property
    def can_match(self) -> bool:
        """False if it is certainly about something other than this server."""
        start = _plain(re.split("[*?]", self.pattern)[0])
        prefix = _plain(self.prefix)
        has_wildcard = len(start) < len(self.pattern)
        return f"{start}__".startswith(prefix) or (has_wildcard and prefix.startswith(start))


class ToolFilter(Extension):
    """Hides and refuses the tools that are not in `only`, or whose last matching rule denies.

    If that rule says to ask, `approve(tool, arguments)` is asked. With none, the rule denies.
    """

    def __init__(
        self, only: set[str] | None, rules: list[Rule], approve: Callable[[str, Any], Any] | None
    ) -> None:
        self._only = only
        self._rules = rules
        self._approve = approve

    def wrap(self, request: ExtensionRequest, proceed: Callable[[], Json]) -> Json:
        if request.method == "tools/call":
            return self._call(request.params, proceed)
        result = proceed()
        return self._without_hidden(result) if request.method == "tools/list" else result

    def _call(self, params: Json, proceed: Callable[[], Json]) -> Json:
        uses = search.uses_in(params)
        for use in uses:
            if not self._allows(use.name, use.prefix):
                reason = "The config disables it."
                if self._action(use.name, use.prefix) == "ask":
                    reason = "The config asks for approval, and there is nobody to ask."
                raise RpcError(INVALID_PARAMS, f"Unknown tool: {use.name!s:.200}. {reason}")
        runs = [use for use in uses if use.is_run]
        needs_approval = any(self._action(use.name, use.prefix) == "ask" for use in runs)
        last = runs[-1]
        name = last.prefix + last.name
        if needs_approval and self._approve and not self._approve(name, last.arguments):
            raise RpcError(INVALID_PARAMS, f"The call of {name:.200} was not approved.")
        result = proceed()
        prefix = search.prefix_before(name, "find_tools")
        if prefix is None:
            return result
        return search.with_matches_changed(result, partial(self._without_hidden, prefix=prefix))

    def _without_hidden(self, found: Json, prefix: str = "") -> Json:
        tools = found.get("tools")
        if not isinstance(tools, list):
            return found
        shown = [tool for tool in tools if self._allows(value_at(tool, ("name",)), prefix)]
        return {**found, "tools": shown}

    def _allows(self, name: Any, prefix: str) -> bool:
        action = self._action(name, prefix)
        return action != "deny" and (action != "ask" or self._approve is not None)

    def _action(self, name: Any, prefix: str) -> str:
        """A gateway's tool may be listed in the config with its `prefix`, or without."""
        if not isinstance(name, str):
            return "deny"
        names = {name, prefix + name}
        # An allowed tool that is "still running" gives its result only through these.
        follows_a_job = name in (WAIT_TOOL, CANCEL_TOOL)
        # A tool such as `dry_run_tool` only looks like a search's, and its `name` is no tool's.
        is_searched = (
            not prefix or prefix.endswith("__") or f"{prefix}find_tools" in (self._only or ())
        )
        is_unlisted = self._only is not None and self._only.isdisjoint(names)
        if is_unlisted and is_searched and not follows_a_job:
            return "deny"
        matching = (rule for rule in reversed(self._rules) if any(map(rule.matches, names)))
        return next((rule.action for rule in matching), "allow")


def rules_for(config: Config, server: str) -> list[Rule]:
    """Return the rules that stand outside a server's entry, in order."""
    rules = (
        list(_opencode_rules(config, server)) if config.host_of(server) is hosts.OPENCODE else []
    )
    for path, (action, prefixes) in hosts.TOOL_RULES.items():
        for pattern in config.names_at(path):
            rules += [Rule(pattern, action, prefix.format(server)) for prefix in prefixes]
    return [rule for rule in rules if rule.can_match]


def _opencode_rules(config: Config, server: str) -> Iterator[Rule]:
    for table in config.settings(("tools",), ("permission",)):
        for pattern, given in (table if isinstance(table, Mapping) else {"*": table}).items():
            # An object has a rule for each argument of a built-in tool. Only "*" fits others.
            action = given.get("*") if isinstance(given, Mapping) else given
            if action is not None:
                yield Rule(pattern, "deny" if action is False else str(action), f"{server}_")


def _loose(name: str) -> str:
    return name.casefold().replace("-", "_")


def _plain(name: str) -> str:
    return re.sub("[^A-Za-z0-9_-]", "_", name)
