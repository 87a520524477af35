"""Finds the query parameters of a request that its view never read.

It is the list of each parameter's values that notices a read. A QueryDict cannot: `dict(query)`
goes round its methods, and would give other values if `__iter__` were overridden to catch that.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from django.http import QueryDict

from mcpgreen.errors import ToolError
from mcpgreen.expose.openapi.requests import Request

_MOST_NAMED = 40


class QueryWatch:
    """Watches a request from before its middleware to the end of its view."""

    def __init__(self, made: Any) -> None:
        self._made = made
        # The names that were looked up, whether or not the query has them.
        self._asked: set[str] = set()
        # The names of which one value was read, and those of which all were.
        self._read_one: set[str] = set()
        self._read_all: set[str] = set()
        # Those that middleware read along with all the others, perhaps only to log them.
        self._swept: set[str] = set()
        self._is_on = True
        self._is_blind = False
        self._counts = {name: len(values) for name, values in made.GET.lists()}
        made.GET = _Query.of(made.GET, self)
        made.META = made.environ = _Environ(made.META, self)
        self._get_full_path = made.get_full_path
        made.get_full_path = self._get_full_path_unseen
        made.mcpgreen.before_view.append(self._start_view)
        made.mcpgreen.after_view.append(self._end_view)

    def notes_for(self, request: Request) -> list[str]:
        """Return what the model must learn. Raises ToolError if a read went by a wrong guess."""
        if self._is_blind:
            return []
        seen = self._asked | self._read_one | self._read_all
        names = request.query_arguments
        unread = [name for name in names if name not in seen]
        cut = [
            name
            for name in names
            if self._counts.get(name, 0) > 1 and name in self._read_one - self._read_all
        ]
        notes = []
        if unread:
            notes.append(f"The view never read the query parameters {_listed(unread)}.")
            others = sorted(self._asked.difference(names))
            if others:
                notes.append(f"It looked for {_listed(others)}.")
        if cut:
            notes.append(f"The view read only the last value of {_listed(cut)}.")
        if not notes:
            return []
        if request.method != "GET":
            return [*notes, "The request was carried out all the same, so do not simply repeat it."]
        guessed = set(request.undeclared) - self._swept
        if guessed.intersection(unread + cut):
            raise ToolError(" ".join([*notes, "Change '_query', and call again."]))
        return notes

    def note_lookup(self, name: str) -> None:
        """Note that a name was looked up."""
        if self._is_on and isinstance(name, str):
            self._asked.add(name)

    def note_one_value(self, name: str) -> None:
        """Note that one of a name's values was read."""
        if self._is_on:
            self._read_one.add(name)

    def note_all_values(self, name: str) -> None:
        """Note that all of a name's values were read."""
        if self._is_on:
            self._read_all.add(name)

    def note_whole_query(self) -> None:
        """Note that the query was read in a way that does not show which parts mattered."""
        for name in self._counts:
            self.note_all_values(name)

    def _start_view(self) -> None:
        self._is_blind = not isinstance(self._made.GET, _Query)
        self._swept = (self._read_one | self._read_all) - self._asked
        self._read_one -= self._swept
        self._read_all -= self._swept

    def _end_view(self, response: Any) -> None:
        # A stream's code has yet to run.
        self._is_on = response.streaming

    def _get_full_path_unseen(self, *arguments: Any, **options: Any) -> Any:
        """The link to a next page holds the query, but does not obey it."""
        was_on, self._is_on = self._is_on, False
        try:
            return self._get_full_path(*arguments, **options)
        finally:
            self._is_on = was_on


def _listed(names: list[str]) -> str:
    return ", ".join(f"'{name:.60}'" for name in names[:_MOST_NAMED])


class _Values(list[str]):
    def __init__(self, values: list[str], name: str, watch: QueryWatch) -> None:
        super().__init__(values)
        self._name, self._watch = name, watch

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            self._watch.note_all_values(self._name)
        else:
            self._watch.note_one_value(self._name)
        return super().__getitem__(at)

    def __iter__(self) -> Iterator[str]:
        self._watch.note_all_values(self._name)
        return super().__iter__()

    def __contains__(self, value: object) -> bool:
        self._watch.note_all_values(self._name)
        return super().__contains__(value)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class _Query(QueryDict):  # type: ignore[misc]
    # Django makes further ones by calling the class, and those are not watched.
    watch: QueryWatch | None = None

    @classmethod
    def of(cls, query: Any, watch: QueryWatch, mutable: bool = False) -> _Query:
        made = cls(mutable=mutable, encoding=query.encoding)
        made.watch = watch
        for name, values in dict.items(query):
            dict.__setitem__(made, name, _Values(list.copy(values), name, watch))
        return made

    def get(self, key: str, default: Any = None) -> Any:
        self._note_lookup(key)
        return super().get(key, default)

    def getlist(self, key: str, default: Any = None) -> Any:
        self._note_lookup(key)
        return super().getlist(key, default)

    def pop(self, key: str, *default: Any) -> Any:
        self._note_lookup(key)
        return super().pop(key, *default)

    def __contains__(self, key: str) -> bool:
        self._note_lookup(key)
        return bool(super().__contains__(key))

    def copy(self) -> Any:
        return super().copy() if self.watch is None else self.of(self, self.watch, mutable=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return QueryDict, (self.urlencode(), True, self.encoding)

    def _note_lookup(self, name: str) -> None:
        if self.watch is not None:
            self.watch.note_lookup(name)


class _Environ(dict[str, Any]):
    """A view may parse the query for itself."""

    def __init__(self, environ: dict[str, Any], watch: QueryWatch) -> None:
        super().__init__(environ)
        self._watch = watch

    def __getitem__(self, key: str) -> Any:
        if key == "QUERY_STRING":
            self._watch.note_whole_query()
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
