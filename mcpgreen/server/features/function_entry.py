"""The base of Tool, Resource and Prompt, and the checks of their options.

A bad option raises where the function is registered, since a host may refuse a whole list for it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Callable, cast

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import drop_none
from mcpgreen.runtime import fork
from mcpgreen.runtime.patching.apply import patch_for_threads
from mcpgreen.schema.arguments.signature import Signature
from mcpgreen.schema.callables import name_of
from mcpgreen.schema.results.jsonable import to_jsonable
from mcpgreen.schema.results.return_values import texts_of
from mcpgreen.server.auth.access import Access, Allow
from mcpgreen.server.context import Context
from mcpgreen.server.features.sources import Entry, Invocation

if TYPE_CHECKING:
    from mcpgreen.server.features.options import Completer, Completers

# What a function may raise when an argument with no annotation has the wrong type.
_MAY_BE_A_WRONG_TYPE = (TypeError, AttributeError, ValueError, LookupError)


class FunctionEntry(Entry):
    """An Entry that is made of a function, whose signature checks and converts the arguments."""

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
        self._completers: dict[str, Completer] = {}
        self.signature = Signature(fn, Context, input_schema)
        if not checked_text("name", self.name):
            raise ValueError("A name cannot be empty.")

    @property
    def description(self) -> str | None:
        """The description given, or else the docstring without its list of arguments."""
        return self.signature.docs.description if self._description is None else self._description

    @cached_property
    def listing(self) -> Json:  # type: ignore[override]
        """The entry's JSON in a list. It is made late, since that may load the docstring parser."""
        return drop_none(
            name=self.name,
            title=self.title,
            description=self.description,
            **self._listing_fields(),
            icons=self.icons,
            _meta=self.meta,
        )

    def run(self, invocation: Invocation) -> Any:
        signature = self.signature
        values = signature.bind(invocation.arguments)
        try:
            return call_user_code(signature.call, values, invocation.context)
        except _MAY_BE_A_WRONG_TYPE as error:
            if invocation.method == "tools/call":
                from mcpgreen.schema.arguments.type_advice import attach_advice

                attach_advice(error, invocation.arguments, signature.schema)
            raise

    def complete(self, invocation: Invocation, argument: str) -> Any:
        others = dict(invocation.arguments)
        typed = others.pop(argument, "")
        completer = self._completers.get(argument)
        if completer is None:
            choices = self.signature.schema["properties"].get(argument, {}).get("enum", ())
            completer = [choice for choice in choices if choice is not None]
        if not isinstance(completer, Iterable):
            return completer(typed, others)
        prefix = typed.casefold()
        return [text for text in texts_of(completer) if text.casefold().startswith(prefix)]

    def _set_completers(self, completers: Completers | None, arguments: Collection[str]) -> None:
        """Check and keep the option `complete`, whose keys must be among `arguments`."""
        for name, completer in (completers or {}).items():
            if name not in arguments:
                raise ValueError(f"complete names {name!r}; the arguments are {list(arguments)}.")
            is_usable = callable(completer) or isinstance(completer, Iterable)
            if isinstance(completer, str) or not is_usable:
                raise TypeError(
                    f"complete[{name!r}] is a list, or fn(typed_so_far, other_arguments)."
                )
            # A generator could be read only once.
            self._completers[name] = (
                completer
                if isinstance(completer, Collection) or callable(completer)
                else list(completer)
            )

    def _listing_fields(self) -> Json:
        """Return the fields of the listing that only this kind of entry has."""
        raise NotImplementedError


def function_of(entry: Entry) -> Callable[..., Any]:
    """Return the function that an entry runs, in which a framework may look for a view's marks."""
    return entry.fn if isinstance(entry, FunctionEntry) else entry.run


def call_user_code(fn: Callable[[Json, Context], Any], arguments: Json, ctx: Context) -> Any:
    """Return `fn(arguments, ctx)`. A child process that it forks exits here, and never answers."""
    generation = fork.generation
    try:
        result = fn(arguments, ctx)
    except BaseException as error:
        if fork.generation != generation:
            fork.end_child(error)
        raise
    if fork.generation != generation:
        fork.end_child(None)
    return result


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
    return cast("Json | None", to_jsonable(mapping))


def checked_icons(icons: Iterable[Mapping[str, Any]] | None) -> list[Json] | None:
    """Return icons as JSON, or raise ValueError for one that a host would reject."""
    if icons is None:
        return None
    checked = [to_jsonable(icon) for icon in icons]
    for icon in checked:
        if not isinstance(icon, dict) or not isinstance(icon.get("src"), str) or not icon["src"]:
            raise ValueError('icons is a list of dicts, each with a "src" that holds its URI.')
        if icon.get("theme", "light") not in ("light", "dark"):
            raise ValueError(f'An icon\'s theme is "light" or "dark"; got {icon["theme"]!r}.')
        if not isinstance(icon.get("sizes", []), list):
            raise ValueError('An icon\'s sizes is a list, such as ["48x48"].')
    return checked
