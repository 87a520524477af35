"""Contestants take turns in short spells, so that a slow moment of the machine falls on all."""

from __future__ import annotations

import random
import statistics
from collections.abc import Iterable
from operator import truediv

RANDOM = random.Random(1)


def turns(names: Iterable[str]) -> list[str]:
    """Shuffle the contestants, so that none always follows the same rival into the CPU's caches."""
    order = list(names)
    RANDOM.shuffle(order)
    return order


def medians(spells: dict[str, list[float]], warm_up: int) -> dict[str, float]:
    """Return each contestant's median, given its figure for each turn, of which the first warm up.

    A figure is first taken relative to the others of its turn. Otherwise, where the machine has two
    speeds, one contestant's median may fall among the slow turns and another's among the quick.
    """
    timed = {name: figures[warm_up:] for name, figures in spells.items()}
    levels = [statistics.geometric_mean(turn) for turn in zip(*timed.values())]
    return {
        name: statistics.median(levels) * statistics.median(map(truediv, figures, levels))
        for name, figures in timed.items()
    }
