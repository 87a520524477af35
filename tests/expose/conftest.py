from tests.support.applications import (  # noqa: F401
    environment,
    filled_shop,
    on_http,
    on_stdio,
    refusal,
)
from tests.support.mariadb import mariadb  # noqa: F401
