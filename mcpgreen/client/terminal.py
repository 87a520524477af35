"""Tells whether the user can be prompted, for a config's inputs and for a sign-in."""

import os
import sys


def in_terminal_foreground() -> bool:
    """Whether this program is in the foreground of a terminal, on both stdin and stderr.

    A background job must not prompt, since reading the terminal would stop it.
    """
    try:
        return sys.stderr.isatty() and os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except (AttributeError, OSError, ValueError):
        # A stream is missing or closed, or stdin is not our terminal.
        return False
