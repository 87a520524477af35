"""Finds the query parameters of a request that its view never read.

A view ignores a parameter that it does not know, so a model's wrong guess at a filter would give
every row. The request's `GET` and `META` are therefore replaced by subclasses that note each read.

It is the list of each parameter's values that notices a read. A QueryDict cannot: `dict(query)`
goes round its methods, and would give other values if `__iter__` were overridden to catch that.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from django.http import QueryDict

from mcpgreen.contrib.django.handler import SiteRequest
from mcpgreen.contrib.site_api import sentence_on, unread_notes, wrong_guess
from mcpgreen.expose.openapi.senders import ApiRequest


class QueryTracker:
    """Notes how a request's query is read, from before its middleware to the end of its view."""

    def __init__(self, request: SiteRequest) -> None:
        self._request = request
        # How many values the query has for each name.
        self.counts = {name: len(values) for name, values in request.GET.lists()}
        # The names that were looked up, whether or not the query has them.
        self.looked_up: set[str] = set()
        # The names of which one value was read, and those of which all were.
        self.read_one: set[str] = set()
        self.read_all: set[str] = set()
        # Those that middleware read along with all the others, perhaps only to log them.
        self._read_by_middleware: set[str] = set()
        self._is_tracking = True
        # Whether middleware has given the view another `GET`, whose reads cannot be seen.
        self._was_replaced = False
        request.GET = _TrackedQuery.of(request.GET, self)
        request.META = request.environ = _TrackedEnviron(request.META, self)
        self._get_full_path = request.get_full_path
        request.get_full_path = self._get_full_path_untracked
        request.mcpgreen.before_view.append(self._before_view)
        request.mcpgreen.after_view.append(self._after_view)

    def note(self, reads: set[str], *names: object) -> None:
        """Add names to `looked_up`, `read_one` or `read_all`, unless tracking is off."""
        if self._is_tracking:
            reads.update(name for name in names if isinstance(name, str))

    def notes_for(self, request: ApiRequest) -> list[str]:
        """Return what the model must learn about the arguments that the view did not obey.

        Raises ToolError instead if the request only reads, and such an argument was a guess.
        """
        if self._was_replaced:
            return []
        names = request.query_arguments
        seen = self.looked_up | self.read_one | self.read_all
        unread = [name for name in names if name not in seen]
        only_one = self.read_one - self.read_all
        partly_read = [name for name in names if name in only_one and self.counts.get(name, 0) > 1]
        notes = unread_notes("query parameters", unread, self.looked_up.difference(names))
        notes += sentence_on("The view read only the last value of {}.", partly_read)
        if notes and request.method != "GET":
            return [*notes, "The request was carried out all the same, so do not simply repeat it."]
        guessed = set(request.undeclared) - self._read_by_middleware
        if guessed.intersection(unread + partly_read):
            raise wrong_guess(notes)
        return notes

    def _before_view(self) -> None:
        self._was_replaced = not isinstance(self._request.GET, _TrackedQuery)
        self._read_by_middleware = (self.read_one | self.read_all) - self.looked_up
        self.read_one -= self._read_by_middleware
        self.read_all -= self._read_by_middleware

    def _after_view(self, response: Any) -> None:
        # A stream's code has yet to run.
        self._is_tracking = response.streaming

    def _get_full_path_untracked(self, *args: Any, **kwargs: Any) -> Any:
        """Stand in for `get_full_path`. A link to a next page holds the query, but obeys none."""
        was_tracking = self._is_tracking
        self._is_tracking = False
        try:
            return self._get_full_path(*args, **kwargs)
        finally:
            self._is_tracking = was_tracking


class _TrackedValues(list[str]):
    """The values of one query parameter."""

    def __init__(self, values: list[str], name: str, tracker: QueryTracker) -> None:
        super().__init__(values)
        self._name = name
        self._tracker = tracker

    def __getitem__(self, index: Any) -> Any:
        reads = self._tracker.read_all if isinstance(index, slice) else self._tracker.read_one
        self._tracker.note(reads, self._name)
        return super().__getitem__(index)

    def __iter__(self) -> Iterator[str]:
        self._tracker.note(self._tracker.read_all, self._name)
        return super().__iter__()

    def __contains__(self, value: object) -> bool:
        self._tracker.note(self._tracker.read_all, self._name)
        return super().__contains__(value)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class _TrackedQuery(QueryDict):  # type: ignore[misc]
    """A request's `GET`."""

    # Django makes further ones by calling the class, and those are not tracked.
    tracker: QueryTracker | None = None

    @classmethod
    def of(cls, query: Any, tracker: QueryTracker, mutable: bool = False) -> _TrackedQuery:
        """Copy a QueryDict. The copying itself is not noted as a read."""
        tracked = cls(mutable=mutable, encoding=query.encoding)
        tracked.tracker = tracker
        for name, values in dict.items(query):
            dict.__setitem__(tracked, name, _TrackedValues(list.copy(values), name, tracker))
        return tracked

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
        return super().copy() if self.tracker is None else self.of(self, self.tracker, mutable=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return QueryDict, (self.urlencode(), True, self.encoding)

    def _note_lookup(self, name: str) -> None:
        if self.tracker is not None:
            self.tracker.note(self.tracker.looked_up, name)


class _TrackedEnviron(dict[str, Any]):
    """A request's `META`. A view that parses the query for itself may have read all of it."""

    def __init__(self, environ: dict[str, Any], tracker: QueryTracker) -> None:
        super().__init__(environ)
        self._tracker = tracker

    def __getitem__(self, key: str) -> Any:
        if key == "QUERY_STRING":
            self._tracker.note(self._tracker.read_all, *self._tracker.counts)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
