"""The glob patterns that `--only`, `--except` and their like take.

A misspelt pattern would serve what was meant to be left out, so each must match something. Code
that filters a list passes every name to `matches`, served or not, and then calls `check`. If its
list is read only after the start, it calls `expect_late_list`, and `require_matched` before
it serves.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Callable

from mcpgreen.errors import INTERNAL_ERROR, ConfigError, RpcError
from mcpgreen.protocol.messages import as_list
from mcpgreen.runtime.diagnostics import report_once


class Patterns:
    """The patterns of one option. Neither case nor a path's final slash matters.

    `option` is what messages call them, such as "--except".
    """

    def __init__(self, patterns: Iterable[str], option: str) -> None:
        self._patterns = as_list(patterns)
        self._option = option
        self._unmatched = dict.fromkeys(self._patterns)
        # For suggesting the nearest: the names seen while a pattern was unmatched, by lower case.
        self._names: dict[str, str] = {}
        self._is_shared = False
        self._late_lists: list[Callable[[], object]] = []
        # One for each API that these filter. It is given a request's method and path.
        self.request_tests: list[Callable[[str, str], bool]] = []

    @classmethod
    def of(cls, given: Iterable[str], option: str) -> Patterns:
        """Return `given` itself if it is a Patterns, which several lists may then share."""
        return given if isinstance(given, Patterns) else cls(given, option)

    def __iter__(self) -> Iterator[str]:
        return iter(self._patterns)

    def __bool__(self) -> bool:
        return bool(self._patterns)

    def matches(self, *names: str) -> bool:
        """Whether any pattern matches any of one thing's names. Notes each pattern that does."""
        if not self._patterns:
            return False
        if self._unmatched:
            self._names.update({name.casefold(): name for name in names})
        spellings = [spelling for name in names for spelling in _spellings(name)]
        found = [
            pattern
            for pattern in self._patterns
            if any(fnmatchcase(spelling, pattern.casefold()) for spelling in spellings)
        ]
        for pattern in found:
            self._unmatched.pop(pattern, None)
        return bool(found)

    def covers_request(self, method: str, path: str) -> bool:
        """Whether a request is for an operation that a pattern matches, as by its name or a tag."""
        return bool(self._patterns) and any(test(method, path) for test in self.request_tests)

    @property
    def has_unmatched(self) -> bool:
        """Whether any pattern has matched nothing so far."""
        return bool(self._unmatched)

    def note_match(self, pattern: str) -> None:
        """Note that a pattern fits something for which there is no name to give `matches`."""
        self._unmatched.pop(pattern, None)

    def check(self) -> None:
        """Raise ConfigError for a pattern that matched nothing, unless more names are to come."""
        if self._unmatched and not self._is_shared and not self._late_lists:
            raise ConfigError(self._unmatched_message())

    @contextlib.contextmanager
    def shared(self) -> Iterator[None]:
        """Put `check` off until the end of the block, so that a pattern need fit only one list."""
        self._is_shared = True
        yield
        self._is_shared = False
        self.check()

    def expect_late_list(self, wait: Callable[[], object]) -> None:
        """Note a list that is read after the start. `wait()` returns once it has been."""
        self._late_lists.append(wait)

    def require_matched(self) -> None:
        """Raise RpcError for a pattern that matches nothing, after waiting for any late lists."""
        for wait in self._late_lists:
            if self._unmatched:
                wait()
        if self._unmatched:
            report_once(self._unmatched_message())
            pattern = next(iter(self._unmatched))
            raise RpcError(
                INTERNAL_ERROR,
                f"This is not served, because {self._option} {pattern!r} matches nothing.",
            )

    def _unmatched_message(self) -> str:
        from difflib import get_close_matches

        pattern = next(iter(self._unmatched))
        nearest = get_close_matches(pattern.casefold(), list(self._names), n=1, cutoff=0)
        hint = f" The nearest is {self._names[nearest[0]]}." if nearest else ""
        return f"{self._option} {pattern!r} matches nothing.{hint}"


def _spellings(name: str) -> list[str]:
    """Return a name in lower case: for a path, both with and without its final slash."""
    name = name.casefold()
    if not name.startswith("/"):
        return [name]
    bare = name.removesuffix("/")
    return [bare, f"{bare}/"]
