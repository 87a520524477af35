"""The plain functions that every Python server serves."""

import time


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def echo(text: str) -> str:
    """Repeat some text."""
    return text


def nap(seconds: float) -> str:
    """Sleep."""
    time.sleep(seconds)
    return "rested"


def spin(seconds: float) -> str:
    """Keep the processor busy."""
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        pass
    return "spun"


def fill(size: int) -> str:
    """Return that many characters."""
    return "x" * size


TOOLS = [add, echo, nap, spin, fill]
