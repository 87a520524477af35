"""Older releases of the frameworks, which scripts/peers installs."""

import sys

import pytest

from tests.support import ROOT, need

_PACKAGES = {
    "django-3": ("django", "pytz"),
    "django-4": ("django",),
    "flask-2": ("flask", "flask_login", "werkzeug"),
}


def older(name, folder):
    """Return a PYTHONPATH that has only those packages, since the rest is for another Python."""
    if name == "django-3" and sys.version_info >= (3, 13):
        pytest.skip("Django 3.2 needs the cgi module.")
    if name != "django-3" and sys.version_info >= (3, 14):
        pytest.skip("It is older than this Python.")
    found = list(ROOT.glob(f".envs/{name}/lib/*/site-packages"))
    need(found, f"The peer {name} is missing: run scripts/peers.")
    for package in _PACKAGES[name]:
        (folder / package).symlink_to(found[0] / package)
    return str(folder)
