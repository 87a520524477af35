from tests.support.mariadb import mariadb  # noqa: F401
from tests.support.postgres import postgres  # noqa: F401
