"""Our reading of `multipleOf`, in which 19.99 is a multiple of 0.01, as it is when written out."""

from __future__ import annotations

import math
from decimal import Decimal


def is_multiple(number: float, step: float) -> bool:
    """Whether a JSON number is a whole number of steps."""
    if isinstance(number, float) and not math.isfinite(number):
        return False
    try:
        # A step such as 1/3 has no exact decimal form.
        if isinstance(step, float) and (number / step).is_integer():
            return True
    except OverflowError:
        pass
    (top, bottom), (step_top, step_bottom) = _as_written(number), _as_written(step)
    return top * step_bottom % (bottom * step_top) == 0


def _as_written(number: float) -> tuple[int, int]:
    """Return the ratio of the decimal number that JSON had, which a float's shortest text gives."""
    return (number, 1) if isinstance(number, int) else Decimal(str(number)).as_integer_ratio()
