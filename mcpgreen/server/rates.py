"""Parses a rate limit, such as "10/minute", for Settings and for a tool's option."""

from __future__ import annotations

import re
from functools import lru_cache

_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400}


@lru_cache(256)
def read_rate(limit: str) -> tuple[int, int]:
    """Return the calls and the seconds of a limit, or raise ValueError."""
    found = re.fullmatch("([1-9][0-9]{0,8})/(second|minute|hour|day)", str(limit))
    if found is None:
        raise ValueError(
            f'rate_limit is like "10/minute", for a second, minute, hour or day; got {limit!r}.'
        )
    return int(found[1]), _SECONDS[found[2]]
