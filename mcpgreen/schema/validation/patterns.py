"""The regular expressions of JSON Schema, which are written in JavaScript's dialect, ECMA-262.

Python's `re` runs every pattern that it can read, and `regress` the rest. Under either, `$` does
not match before a final newline, and the classes of letters and digits cover all of Unicode.
"""

from __future__ import annotations

import re
from functools import lru_cache, partial
from typing import Any, Callable

from mcpgreen.errors import MissingExtra
from mcpgreen.protocol.codec import sanitize_text
from mcpgreen.runtime.versions import require_version

Search = Callable[[str], object]

# An escape, a set or a comment, in none of which `$` is an anchor; or else the anchor.
_PYTHON_TOKEN = r"(?s)\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\(\?#[^)]*\)|\$"
_MULTILINE = r"\(\?[aiLsux]*m[aiLsux]*[-:)]"
_ECMA_TOKEN = r"(?s)\\.|\[(?:\\.|[^\]\\])*\]"
# An escape in a set. After a class such as \w, a hyphen cannot make a range.
_ECMA_MEMBER = r"(?s)(\\[dDwWsS]|\\[pP]\{[^}]*\})(-?)|\\."

_WORD = r"\p{L}\p{N}_"
_IN_A_SET = {
    r"\d": r"\p{Nd}",
    r"\D": r"\P{Nd}",
    r"\w": _WORD,
    # A set cannot hold the opposite of another, so this names every other category.
    r"\W": r"\p{C}\p{M}\p{S}\p{Z}\p{Pd}\p{Pe}\p{Pf}\p{Pi}\p{Po}\p{Ps}"
    r"\u203f\u2040\u2054\ufe33\ufe34\ufe4d-\ufe4f\uff3f",
}
_OUTSIDE_A_SET = {
    **{escape: f"[{members}]" for escape, members in _IN_A_SET.items()},
    r"\b": f"(?:(?<=[{_WORD}])(?![{_WORD}])|(?<![{_WORD}])(?=[{_WORD}]))",
    r"\B": f"(?:(?<=[{_WORD}])(?=[{_WORD}])|(?<![{_WORD}])(?![{_WORD}]))",
    r"\A": "^",
    r"\Z": "$",
}


class NeedsExtra(ValueError):
    """Python cannot read a pattern, and the library that might is absent or too old."""


@lru_cache(1024)
def compile_pattern(pattern: str) -> Search:
    """Return a function that is true for text in which `pattern` is found. Raises ValueError."""
    try:
        return _for_python(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        reason = str(error)
    try:
        import regress
    except ImportError:
        raise NeedsExtra(
            f"Python cannot read the pattern {pattern!r:.200} ({reason}). "
            "For JavaScript's patterns, install mcpgreen[formats]."
        ) from None
    try:
        require_version("regress")
    except MissingExtra as error:
        raise NeedsExtra(f"Python cannot read the pattern {pattern!r:.200}. {error}") from None
    try:
        return partial(_find, regress.Regex(re.sub(_ECMA_TOKEN, _for_regress, pattern), "u"))
    except (regress.RegressError, UnicodeError):
        raise ValueError(f"The pattern {pattern!r:.200} is not valid: {reason}.") from None


def is_python_pattern(pattern: str) -> bool:
    """Whether `re` can read a valid pattern."""
    return not isinstance(compile_pattern(pattern), partial)


def _for_python(pattern: str) -> Search:
    """Compile a pattern with `re`, so that `$` matches only at the very end."""
    as_written = re.compile(pattern)
    if "$" not in pattern or re.search(_MULTILINE, pattern):
        return as_written.search
    strict = re.sub(_PYTHON_TOKEN, lambda token: r"\Z" if token[0] == "$" else token[0], pattern)
    return re.compile(strict).search


def _for_regress(token: re.Match[str]) -> str:
    """Rewrite an escape or a set, so that its classes cover Unicode as Python's do."""
    if token[0].startswith("["):
        return re.sub(_ECMA_MEMBER, _member, token[0])
    return _OUTSIDE_A_SET.get(token[0]) or _escape(token[0])


def _member(token: re.Match[str]) -> str:
    if token[1] is None:
        return _escape(token[0])
    return _IN_A_SET.get(token[1], token[1]) + token[2].replace("-", r"\-")


def _escape(text: str) -> str:
    """Write escaped punctuation by its number: Unicode mode allows only some to be escaped."""
    return text if text[1].isalnum() else f"\\u{{{ord(text[1]):x}}}"


def _find(regex: Any, text: str) -> bool:
    # regress cannot be given a lone surrogate.
    return regex.find(sanitize_text(text)) is not None
