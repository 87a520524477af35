"""Says which of the site's pages a server offers, so that the admin's results can link to them."""

from __future__ import annotations

from typing import Callable


class ServedPages:
    """A `Server`'s state. `allows` says whether its page tools serve a path; by default, none."""

    def __init__(self) -> None:
        self.allows: Callable[[str], bool] = lambda path: False
