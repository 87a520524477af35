"""Resets a connection of Django's "pool" option when it passes from one caller to another."""

from __future__ import annotations

from typing import Any, Callable

_USED_BY = "mcpgreen_used_by"
_GUARDED = "mcpgreen_guarded"


def reset_between_callers(connection: Any, current_owner: Callable[[], object]) -> None:
    """Guard the pool of a Django connection, if it has one.

    `current_owner()` says who is asking for a connection. It gives None for the site's own
    requests, which share the pool if the server is mounted in the site.
    """
    if connection.vendor != "postgresql" or not connection.settings_dict["OPTIONS"].get("pool"):
        return
    pool = connection.pool
    if _GUARDED in vars(pool):
        return
    getconn = pool.getconn

    def getconn_and_reset(*arguments: Any, **options: Any) -> Any:
        driver = getconn(*arguments, **options)
        owner = current_owner()
        if getattr(driver, _USED_BY, None) != owner:
            _reset(pool, driver)
            setattr(driver, _USED_BY, owner)
        return driver

    vars(pool).update({"getconn": getconn_and_reset, _GUARDED: True})


def _reset(pool: Any, driver: Any) -> None:
    """Make a connection as the pool first made it. Django sends `connection_created` after this."""
    try:
        driver.autocommit = True
        driver.execute("DISCARD ALL", prepare=False)
        # Django's function, which sets the time zone and the role.
        vars(pool)["_configure"](driver)
    except BaseException:
        driver.close()
        pool.putconn(driver)
        raise
