"""Says which extra to install, when a feature's dependency is missing."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from mcpgreen.errors import MissingExtra

# The packages whose name on PyPI is not that of their module.
_PYPI_NAMES = {"dotenv": "python-dotenv", "jwt": "PyJWT", "opentelemetry": "opentelemetry-api"}


def require(module: str, purpose: str, extra: str) -> Any:
    """Import an optional dependency, or raise MissingExtra to say that `purpose` needs `extra`."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        package = _PYPI_NAMES.get(module, module)
        raise MissingExtra(
            f'{purpose} needs {package}. Install the "{extra}" extra: mcpgreen[{extra}].'
        ) from None
