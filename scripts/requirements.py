"""Reads the requirements in setup.cfg, with only what a new virtual environment has."""

from __future__ import annotations

from configparser import ConfigParser
from pathlib import Path

from pip._vendor.packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[1]


def requirements(extra: str | None = None, **environment: str) -> list[Requirement]:
    """Return those of the package or of one extra, for this Python. `environment` sets markers."""
    setup = ConfigParser()
    setup.read(ROOT / "setup.cfg")
    text = setup["options.extras_require"][extra] if extra else setup["options"]["install_requires"]
    found = []
    for requirement in map(Requirement, filter(None, text.splitlines())):
        if requirement.marker is None or requirement.marker.evaluate(environment):
            requirement.marker = None
            found.append(requirement)
    return found
