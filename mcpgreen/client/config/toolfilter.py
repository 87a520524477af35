"""Applies a config's lists of allowed and denied tools to one server's client.

An mcpgreen server may hide its tools behind a search: `find_tools` lists them, and `run_tool`
takes one's name as an argument. The filter looks inside those calls too.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any, Callable, NamedTuple

from mcpgreen.client.config import hosts
from mcpgreen.client.config.document import Config
from mcpgreen.errors import INVALID_PARAMS, RpcError
from mcpgreen.protocol.codec import Json, decode_object, encode
from mcpgreen.protocol.messages import value_at
from mcpgreen.protocol.tasks import CANCEL_TOOL, WAIT_TOOL
from mcpgreen.rpc.extension import Extension, ExtensionRequest

# The search's tools that take another's name, and whether they run it.
_SEARCH_TOOLS = {"run_tool": True, "run_write_tool": True, "describe_tool": False}
# Why a call is refused, by the action of its tool.
_REASONS = {
    "deny": "The config disables it.",
    "ask": "The config asks for approval, and there is nobody to ask.",
}


class Rule(NamedTuple):
    """Gives the tools that match a pattern an `action`: "allow", "ask" or "deny".

    `pattern` may hold * and ?, and is compared with `prefix` and a tool's name together.
    """

    pattern: str
    action: str = "deny"
    prefix: str = ""

    def matches(self, tool: str) -> bool:
        """Whether the pattern names the tool, or the tool's whole server."""
        names = [self.prefix + tool, self.prefix.rstrip("_") or tool]
        if self.prefix:
            # Hosts replace the characters that a model's API would refuse.
            names += [_api_safe(name) for name in names]
        pattern = self.pattern.replace("[", "[[]")
        if self.action == "deny":
            # A slip of case or of punctuation must not let the tool through.
            return any(fnmatchcase(_fold(name), _fold(pattern)) for name in names)
        return any(fnmatchcase(name, pattern) for name in names)

    @property
    def can_match(self) -> bool:
        """False if the rule is certainly about something other than this server."""
        start = _api_safe(re.split("[*?]", self.pattern)[0])
        prefix = _api_safe(self.prefix)
        has_wildcard = len(start) < len(self.pattern)
        return f"{start}__".startswith(prefix) or (has_wildcard and prefix.startswith(start))


class _ToolUse(NamedTuple):
    """A tool that a call runs or describes. Its name and arguments may be of any type."""

    name: Any
    arguments: Any
    # What the gateways on the way put before the name.
    prefix: str = ""
    is_run: bool = True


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
        """Make a call, unless a tool that it reaches is denied or is not approved."""
        uses = _tool_uses(params)
        for use in uses:
            if not self._allows(use.name, use.prefix):
                reason = _REASONS[self._action(use.name, use.prefix)]
                raise RpcError(INVALID_PARAMS, f"Unknown tool: {use.name!s:.200}. {reason}")
        runs = [use for use in uses if use.is_run]
        needs_approval = any(self._action(use.name, use.prefix) == "ask" for use in runs)
        last = runs[-1]
        name = last.prefix + last.name
        if needs_approval and self._approve and not self._approve(name, last.arguments):
            raise RpcError(INVALID_PARAMS, f"The call of {name:.200} was not approved.")
        result = proceed()
        if name.endswith("find_tools"):
            return self._filter_search_result(result, name.removesuffix("find_tools"))
        return result

    def _filter_search_result(self, result: Json, prefix: str) -> Json:
        """Remove hidden tools from a result of `find_tools`, in its data and in its text."""
        result = dict(result)
        if isinstance(result.get("structuredContent"), dict):
            result["structuredContent"] = self._without_hidden(result["structuredContent"], prefix)
        if isinstance(result.get("content"), list):
            result["content"] = [self._filter_block(block, prefix) for block in result["content"]]
        return result

    def _filter_block(self, block: Any, prefix: str) -> Any:
        found = _parse_object(value_at(block, ("text",)))
        if "tools" not in found:
            return block
        return {**block, "text": encode(self._without_hidden(found, prefix)).decode()}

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
        """Return the action for a tool. The config may name it with a gateway's `prefix` or not."""
        if not isinstance(name, str):
            return "deny"
        names = {name, prefix + name}
        # An allowed tool that is "still running" gives its result only through these.
        is_task_tool = name in (WAIT_TOOL, CANCEL_TOOL)
        # A tool such as `dry_run_tool` only looks like a search's, and its `name` is no tool's.
        is_searched = (
            not prefix or prefix.endswith("__") or f"{prefix}find_tools" in (self._only or ())
        )
        is_unlisted = self._only is not None and self._only.isdisjoint(names)
        if is_unlisted and is_searched and not is_task_tool:
            return "deny"
        for rule in reversed(self._rules):
            if any(map(rule.matches, names)):
                return rule.action
        return "allow"


def rules_for(config: Config, server: str) -> list[Rule]:
    """Return the rules that stand outside a server's entry, in order."""
    is_opencode = config.dialect_of(server) is hosts.OPENCODE
    rules = list(_opencode_rules(config, server)) if is_opencode else []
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


def _tool_uses(params: Json) -> list[_ToolUse]:
    """Return the tool that a call names, then the one that it names in turn, and so on."""
    uses = [_ToolUse(params.get("name"), params.get("arguments"))]
    while inner := _inner_use(uses[-1]):
        uses.append(inner)
    return uses


def _inner_use(use: _ToolUse) -> _ToolUse | None:
    """If `use` runs one of a search's tools, return the tool that its arguments name."""
    for tool, is_run in _SEARCH_TOOLS.items():
        if use.is_run and isinstance(use.name, str) and use.name.endswith(tool):
            arguments = _parse_object(use.arguments)
            if use.arguments and not arguments:
                # The server may make more of these than we do. A tool with no name is denied.
                return _ToolUse(None, None)
            if "name" in arguments:
                prefix = use.prefix + use.name.removesuffix(tool)
                return _ToolUse(arguments["name"], arguments.get("arguments"), prefix, is_run)
    return None


def _parse_object(value: Any) -> Json:
    """Return an object, which a server also takes as JSON text. Anything else gives {}."""
    if isinstance(value, str):
        value = decode_object(value.strip().encode("utf-8", "replace"))
    return value if isinstance(value, dict) else {}


def _fold(name: str) -> str:
    return name.casefold().replace("-", "_")


def _api_safe(name: str) -> str:
    return re.sub("[^A-Za-z0-9_-]", "_", name)
