"""The least version of each framework and optional library that we work with.

The README and setup.cfg repeat these, and `scripts/least` runs the tests with them. pip holds our
required dependencies to theirs. These may have been installed for the user's own program, at any
version, so each is checked when a feature first needs it.
"""

from __future__ import annotations

import re
import sys
from functools import cache
from types import ModuleType
from typing import NamedTuple

from mcpgreen.errors import MissingExtra


class Least(NamedTuple):
    """A package's name on PyPI, and its least version."""

    package: str
    version: str


# These two are by the name of the module.
FRAMEWORKS = {
    # The workers of 4.4.0 fail on Python 3.9.
    "celery": Least("Celery", "4.4.1"),
    "django": Least("Django", "2.2"),
    "flask": Least("Flask", "1.1"),
    "flask_login": Least("Flask-Login", "0.5"),
    "rest_framework": Least("djangorestframework", "3.10.3"),
}
EXTRAS = {
    "dotenv": Least("python-dotenv", "1.0"),
    "drf_spectacular": Least("drf-spectacular", "0.26"),
    # Earlier ones accept a token whose `crit` header names an extension that they do not know.
    "jwt": Least("PyJWT", "2.12"),
    "opentelemetry": Least("opentelemetry-api", "1.30"),
    "redis": Least("redis", "5.0"),
    "regress": Least("regress", "2024.11.1"),
    "selectolax": Least("selectolax", "1.0"),
    "tomli": Least("tomli", "2.0"),
    "urllib3": Least("urllib3", "1.26.5"),
    "watchfiles": Least("watchfiles", "0.21"),
    "webencodings": Least("webencodings", "0.5.1"),
    "yaml": Least("PyYAML", "6.0"),
}
LEAST = {**FRAMEWORKS, **EXTRAS}
# From its version 8, redis-py opens each connection with HELLO, which earlier servers lack.
REDIS_SERVER = "6.0"


def require_version(name: str) -> None:
    """Raise MissingExtra if the module of this name has been imported, and is too old."""
    module, least = sys.modules.get(name), LEAST.get(name)
    if module is None or least is None:
        return
    found = _version_of(module, least.package)
    if is_older(found, least.version):
        raise MissingExtra(
            f"mcpgreen needs {least.package} {least.version} or later, and this is {found}."
        )


@cache
def is_before(name: str, version: str) -> bool:
    """Whether the imported module of this name, which is in `LEAST`, is older than `version`."""
    return is_older(_version_of(sys.modules[name], LEAST[name].package), version)


def is_older(version: str, other: str) -> bool:
    """Compare the numbers that two versions begin with. One that has none is not older."""
    numbers = _numbers(version)
    return bool(numbers) and numbers < _numbers(other)


def _numbers(version: str) -> list[int]:
    """Return the leading numbers of a version, less the zeros that end them."""
    found = re.match(r"\d+(\.\d+)*", version)
    return [int(part) for part in re.sub(r"(\.0+)+$", "", found[0]).split(".")] if found else []


@cache
def _version_of(module: ModuleType, package: str) -> str:
    """Return a module's version, or "" for a copy that does not say, and is not pip's."""
    # Not getattr, for which Flask 3 warns.
    version = vars(module).get("__version__")
    if isinstance(version, str):
        return version
    # This takes a fiftieth of a second to import.
    from importlib import metadata

    try:
        return metadata.version(package) or ""
    except metadata.PackageNotFoundError:
        return ""
