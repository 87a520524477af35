"""Finds the query parameters and the body's fields that a Flask view never read.

A view ignores what it does not know, so a model's wrong guess at a filter would give every row.
The request's `args`, `form`, `files` and JSON object are therefore made of subclasses that note
each read. A view that goes through a whole collection counts as having read all of it.
"""

from __future__ import annotations

import functools
import sys
from collections import Counter
from typing import Any, Callable
from urllib.parse import parse_qsl

import flask

from mcpgreen.contrib.flask.view_code import names_used_by
from mcpgreen.contrib.site_api import sentence_on, unread_notes, wrong_guess
from mcpgreen.expose.openapi.senders import ApiRequest

# In the environ of one of our requests, its ReadTracker.
TRACKER = "mcpgreen.read_tracker"
# Code with these names may tell a dict from a subclass of it, so it is given a plain one.
_NEEDS_A_PLAIN_DICT = {"type", "yaml", "safe_dump"}
_READS_OF_ONE_VALUE = ("__getitem__", "pop", "setdefault")
_READS_OF_EVERYTHING = ("__iter__", "keys", "values", "items", "lists", "listvalues", "copy")


class _Reads:
    """What has been read of one collection."""

    def __init__(self) -> None:
        # The names that were looked up, whether or not the collection has them.
        self.looked_up: set[str] = set()
        # Those of which one value was read, and those of which all were.
        self.read_one: set[str] = set()
        self.read_all: set[str] = set()
        # Those whose value the `type` of a `get` refused, so that the view took its default.
        self.not_converted: set[str] = set()
        self.is_wholly_read = False
        # Whether a hook went through it before the view, perhaps only to log it.
        self.was_read_by_a_hook = False

    def note(self, name: object, *others: set[str]) -> None:
        """Add a name to `looked_up`, and to the other sets."""
        if isinstance(name, str):
            for names in (self.looked_up, *others):
                names.add(name)

    def ignored(self, counts: Counter[str], kind: str) -> list[str]:
        """Return sentences on what was not obeyed. `counts` has how many values each name has."""
        unread = [] if self.is_wholly_read else [n for n in counts if n not in self.looked_up]
        only_one = set() if self.is_wholly_read else self.read_one - self.read_all
        partly_read = [name for name in only_one if counts[name] > 1]
        refused = [name for name in counts if name in self.not_converted]
        return [
            *unread_notes(kind, unread, self.looked_up - counts.keys()),
            *sentence_on("The view read only the first value of {}.", partly_read),
            *sentence_on(
                "The view could not convert the value of {}, and used its default.", refused
            ),
        ]


class ReadTracker:
    """Notes how one request is read, from before the app's hooks to the end of its view."""

    def __init__(self, sent: ApiRequest, environ: dict[str, Any]) -> None:
        environ[TRACKER] = self
        self._sent = sent
        self._input = environ["wsgi.input"]
        # The Flask request, once there is one, and the names in its view's code.
        self._request: Any = None
        self._names_in_view: set[str] = set()
        # The body's JSON object as the view got it, and the fields that it had at first.
        self._json: Any = None
        self._json_fields: list[str] = []

    def start(self, app: Any, request: Any) -> None:
        """Begin to track a request. Nothing is parsed early, since that would use up the body."""
        self._request = request
        if request.endpoint in app.view_functions:
            view = app.view_functions[request.endpoint]
            self._names_in_view = names_used_by(view, request.method)
        request.parameter_storage_class = _tracked_class(request.parameter_storage_class)
        if self._names_in_view.isdisjoint(_NEEDS_A_PLAIN_DICT):
            request.get_json = functools.partial(self._get_json, request.get_json)
        for name in ("flask_restx.reqparse", "flask_restful.reqparse"):
            if name in sys.modules:
                _track_parser(sys.modules[name].Argument)

    def before_view(self) -> None:
        """Set aside what the hooks have read wholesale."""
        for reads in self.all_reads():
            reads.was_read_by_a_hook, reads.is_wholly_read = reads.is_wholly_read, False

    def all_reads(self) -> list[_Reads]:
        """Return the reads of each collection that has been parsed so far."""
        parsed = [vars(self._request).get(name) for name in ("args", "form", "files")]
        return [_reads_of(each) for each in (*parsed, self._json) if isinstance(each, _Tracked)]

    def notes(self, status: int) -> list[str]:
        """Return what the model must learn about the arguments that the view did not obey.

        Raises ToolError instead if a GET succeeded, and such an argument was a guess.
        """
        notes = self._query_notes(self._sent.query_arguments)
        if self._sent.method != "GET":
            notes += self._body_notes()
            if notes and status < 400:
                notes.append("The view ran all the same, so do not simply repeat the request.")
            return notes
        is_certain = not any(reads.was_read_by_a_hook for reads in self.all_reads())
        if status < 300 and is_certain and self._query_notes(self._sent.undeclared):
            raise wrong_guess(notes)
        return notes

    def _query_notes(self, names: tuple[str, ...]) -> list[str]:
        args = vars(self._request).get("args")
        was_replaced = args is not None and not isinstance(args, _Tracked)
        if was_replaced or {"request.query_string", "request.environ"} & self._names_in_view:
            return []
        pairs = parse_qsl(self._sent.query, keep_blank_values=True)
        wanted = set(names)
        counts = Counter(name for name, _ in pairs if name in wanted)
        return (_Reads() if args is None else _reads_of(args)).ignored(counts, "query parameters")

    def _body_notes(self) -> list[str]:
        parsed = vars(self._request)
        if self._sent.body and not self._input.tell():
            if "form" in parsed:
                return ["The view looked for a form, and never read the body. See '_body_as'."]
            return ["The view never read the body. If it expects another format, see '_body_as'."]
        if self._json is not None:
            reads = _reads_of(self._json)
            # Compiled code, such as Pydantic's, reads a dict without calling its methods.
            return reads.ignored(Counter(self._json_fields), "fields") if reads.looked_up else []
        notes = []
        for name, kind in (("form", "form fields"), ("files", "files")):
            # A view that has the raw body may parse it for itself.
            if isinstance(parsed.get(name), _Tracked) and not parsed.get("_cached_data"):
                counts = Counter({key: len(values) for key, values in dict.items(parsed[name])})
                notes += _reads_of(parsed[name]).ignored(counts, kind)
        return notes

    def _get_json(self, get_json: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        value = get_json(*args, **kwargs)
        if type(value) is not dict:
            return value
        if self._json is None:
            self._json, self._json_fields = _tracked_class(dict)(value), list(value)
        return self._json


class _Tracked:
    """Marks the classes that `_tracked_class` makes."""


def _reads_of(collection: Any) -> _Reads:
    reads: _Reads = vars(collection).get("reads") or vars(collection).setdefault("reads", _Reads())
    return reads


@functools.cache
def _tracked_class(base: Any) -> Any:
    """Return a subclass of dict, or of one of werkzeug's MultiDicts, that notes its reads."""

    class Tracked(base, _Tracked):  # type: ignore[misc]
        def __contains__(self, name: object) -> bool:
            _reads_of(self).note(name)
            return bool(super().__contains__(name))

        def get(self, key: Any, *args: Any, **kwargs: Any) -> Any:
            reads = _reads_of(self)
            reads.note(key, reads.read_one)
            convert = args[1] if len(args) > 1 else kwargs.get("type")
            if convert is None or key not in self:
                return super().get(key, *args, **kwargs)
            value = super().get(key, reads, convert)
            if value is not reads:
                return value
            reads.note(key, reads.not_converted)
            return args[0] if args else kwargs.get("default")

        def __reduce_ex__(self, protocol: Any) -> Any:
            return base, (base(self),)

    def noting(method: str) -> Callable[..., Any]:
        def read(self: Any, *args: Any, **kwargs: Any) -> Any:
            reads = _reads_of(self)
            if method in _READS_OF_EVERYTHING:
                reads.is_wholly_read = True
            else:
                name = args[0] if args else kwargs.get("key")
                reads.note(name, reads.read_all if method == "getlist" else reads.read_one)
            return getattr(base, method)(self, *args, **kwargs)

        return read

    for method in (*_READS_OF_ONE_VALUE, "getlist", *_READS_OF_EVERYTHING):
        if hasattr(base, method):
            setattr(Tracked, method, noting(method))
    Tracked.__name__ = base.__name__
    return Tracked


@functools.cache
def _track_parser(argument_class: Any) -> None:
    """Patch reqparse, once. It copies whole collections, only to look for one argument in them."""
    original = argument_class.source

    @functools.wraps(original)
    def source(self: Any, request: Any) -> Any:
        tracker = flask.request.environ.get(TRACKER) if flask.has_request_context() else None
        if tracker is None:
            return original(self, request)
        wholly_read = [reads for reads in tracker.all_reads() if reads.is_wholly_read]
        found = original(self, request)
        for reads in tracker.all_reads():
            if reads.is_wholly_read and reads not in wholly_read:
                reads.is_wholly_read = False
                for operator in self.operators:
                    reads.note(self.name + operator.replace("=", "", 1))
        return found

    argument_class.source = source
