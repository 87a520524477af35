"""A row of the report that times one thing of ours beside another: a rival, or a floor."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from typing import Callable, NamedTuple

from benchmark.turns import medians, turns

# A measure, a contestant and its figure.
Samples = Iterator[tuple[str, str, float]]

# Of these spells, the first third warm up.
_SPELLS = 15


class Comparison(NamedTuple):
    """What is timed, what it is timed beside, and the most times as long that it may take."""

    label: str
    beside: str
    at_most: float | None = None


def compare(
    measure: str, measured: Callable[[], float], base: Callable[[], float], calls: int = 10
) -> Samples:
    """Run two jobs in turns, `calls` times in a spell, and yield the microseconds of each.

    A job does its work once, checks the answer, and returns the seconds that the work took.
    """
    jobs = {"measured": measured, "base": base}
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(_SPELLS):
        for name in turns(jobs):
            times[name].append(statistics.median(jobs[name]() for _ in range(calls)))
    for name, seconds in medians(times, _SPELLS // 3).items():
        yield measure, name, seconds * 1e6
