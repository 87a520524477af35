"""The Entry that is made from a function, and the checks of its options."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Callable

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import drop_none
from mcpgreen.runtime import fork
from mcpgreen.runtime.patching.apply import patch_for_threads
from mcpgreen.schema.arguments.signature import Signature
from mcpgreen.schema.callables import name_of
from mcpgreen.schema.results.plain import to_plain
from mcpgreen.schema.results.returns import texts_of
from mcpgreen.server.auth.access import Access, Allow
from mcpgreen.server.context import Context
from mcpgreen.server.features.sources import Entry, Invocation

if TYPE_CHECKING:
    from mcpgreen.server.features.options import Completers

_MAY_BE_A_WRONG_TYPE = (TypeError, AttributeError, ValueError, LookupError)


class Definition(Entry):
    """A function, and how it is presented to clients."""

    _completers: Completers | None = None

    def __init__(
        self,
        fn: Callable[..., Any],
        input_schema: Json | None = None,
        /,
        *,
        name: str | None = None,
        title: str | None = None,
        description: str | None = None,
        icons: Iterable[Mapping[str, Any]] | None = None,
        meta: Mapping[str, Any] | None = None,
        thread: bool = False,
        replay: bool = False,
        scopes: Iterable[str] | None = None,
        allow: Allow | None = None,
    ) -> None:
        if not callable(fn):
            raise TypeError(f"Expected a function, not {type(fn).__name__}. To name it, use name=.")
        self.fn = fn
        self.name = self.key = name_of(fn) if name is None else name
        self.title = checked_text("title", title)
        self.icons = checked_icons(icons)
        self.meta = checked_object("meta", meta)
        self.thread = thread
        if thread:
            patch_for_threads(find_old_objects=True)
        self.replay = replay
        self.access = Access.of(scopes, allow)
        self._description = checked_text("description", description)
        self.signature = Signature(fn, Context, input_schema)
        if not checked_text("name", self.name):
            raise ValueError("A name cannot be empty.")

    @property
    def description(self) -> str | None:
        """The description given, or else the docstring without its list of arguments."""
        return self.signature.docs.description if self._description is None else self._description

    @cached_property
    def listing(self) -> Json:  # type: ignore[override]
        """Its JSON in a list. Made late, since reading a docstring may load the parser."""
        return drop_none(
            name=self.name,
            title=self.title,
            description=self.description,
            **self._own_listing(),
            icons=self.icons,
            _meta=self.meta,
        )

    @property
    def function(self) -> Callable[..., Any]:
        return self.fn

    def run(self, invocation: Invocation) -> Any:
        signature = self.signature
        values = signature.bind(invocation.arguments)
        generation = fork.generation
        try:
            result = signature.call(values, invocation.context)
        except BaseException as error:
            if fork.generation != generation:
                fork.end_child(error)
            if isinstance(error, _MAY_BE_A_WRONG_TYPE) and invocation.method == "tools/call":
                from mcpgreen.schema.arguments.untyped import attach_advice

                attach_advice(error, invocation.arguments, signature.schema)
            raise
        if fork.generation != generation:
            fork.end_child(None)
        return result

    def complete(self, invocation: Invocation, argument: str) -> Any:
        others = dict(invocation.arguments)
        typed, source = others.pop(argument, ""), (self._completers or {}).get(argument)
        if source is None:
            choices = self.signature.schema["properties"].get(argument, {}).get("enum", ())
            source = [choice for choice in choices if choice is not None]
        if not isinstance(source, Iterable):
            return source(typed, others)
        return [text for text in texts_of(source) if text.casefold().startswith(typed.casefold())]

    def _set_completers(self, completers: Completers | None, arguments: Collection[str]) -> None:
        self._completers = checked = {}
        for name, source in (completers or {}).items():
            if name not in arguments:
                raise ValueError(f"complete names {name!r}; the arguments are {list(arguments)}.")
            if isinstance(source, str) or not (callable(source) or isinstance(source, Iterable)):
                raise TypeError(
                    f"complete[{name!r}] is a list, or fn(typed_so_far, other_arguments)."
                )
            checked[name] = (
                source if isinstance(source, Collection) or callable(source) else [*source]
            )

    def _own_listing(self) -> Json:
        raise NotImplementedError


def checked_timeout(timeout: float | None) -> float | None:
    """Return `timeout`, or raise ValueError if it is neither a number of seconds nor None."""
    if timeout is not None and not (isinstance(timeout, (int, float)) and timeout >= 0):
        raise ValueError(f"timeout is a number of seconds; got {timeout!r}.")
    return timeout


def checked_text(label: str, text: str | None) -> str | None:
    """Return `text`, or raise TypeError if it is neither a string nor None."""
    if text is not None and not isinstance(text, str):
        raise TypeError(f"{label} must be a string, not {type(text).__name__}.")
    return text


def checked_object(label: str, mapping: Mapping[str, Any] | None) -> Json | None:
    """Return a mapping as JSON, or raise TypeError."""
    if mapping is not None and not isinstance(mapping, Mapping):
        raise TypeError(f"{label} must be a dict, not {type(mapping).__name__}.")
    return to_plain(mapping)  # type: ignore[no-any-return]


def checked_icons(icons: Iterable[Mapping[str, Any]] | None) -> list[Json] | None:
    """Return icons as JSON, or raise ValueError for one that a host would reject."""
    if icons is None:
        return None
    checked = [to_plain(icon) for icon in icons]
    for icon in checked:
        if not isinstance(icon, dict) or not isinstance(icon.get("src"), str) or not icon["src"]:
            raise ValueError('icons is a list of dicts, each with a "src" that holds its URI.')
        if icon.get("theme", "light") not in ("light", "dark"):
            raise ValueError(f'An icon\'s theme is "light" or "dark"; got {icon["theme"]!r}.')
        if not isinstance(icon.get("sizes", []), list):
            raise ValueError('An icon\'s sizes is a list, such as ["48x48"].')
    return checked
