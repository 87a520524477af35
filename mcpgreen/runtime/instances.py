"""Finds objects by their class, where a library keeps no list of them."""

from __future__ import annotations

import gc
from typing import Any


def instances_of(*classes: type) -> list[Any]:
    """Return every instance of these classes. It reads the whole heap, so call it seldom."""
    # By type alone, since isinstance() would wake lazy proxies such as Django's settings.
    return [each for each in gc.get_objects() if issubclass(type(each), classes)]
