"""Older releases of the frameworks, which scripts/peers installs, and scripts/least runs on."""

import sys
from importlib import metadata
from typing import NamedTuple

import pytest

from mcpgreen.runtime.versions import is_older
from tests.support import ROOT, need


class _Peer(NamedTuple):
    framework: str
    version: str
    # The first Python that it does not run on.
    too_new: tuple[int, int]
    packages: str


_PEERS = {
    "django-2": _Peer("django", "2.2", (3, 12), "django pytz"),
    "django-3.1": _Peer("django", "3.1", (3, 12), "django pytz"),
    "django-3": _Peer("django", "3.2", (3, 13), "django pytz"),
    "django-4": _Peer("django", "4.2", (3, 14), "django"),
    "flask-1": _Peer("flask", "1.1", (3, 12), "flask flask_login itsdangerous jinja2 werkzeug"),
    "flask-2": _Peer("flask", "2.1", (3, 14), "flask flask_login werkzeug"),
}


def has(package, version="0"):
    """Whether a package is installed here, at this version or later."""
    try:
        return not is_older(metadata.version(package), version)
    except metadata.PackageNotFoundError:
        return False


def needs(package, version, feature):
    """Skip where an old release, as scripts/least installs, lacks a feature that the test uses."""
    # A package that is missing altogether is an error.
    if is_older(metadata.version(package), version):
        pytest.skip(f"Before {version}, {package} has no {feature}.")


def needs_ninja():
    needs("django", "3.1", "Django Ninja")


def older(name, folder):
    """Return a PYTHONPATH that has only a peer's packages, since the rest is for another Python."""
    peer = _PEERS[name]
    if sys.version_info >= peer.too_new:
        pytest.skip("It is older than this Python.")
    if not has(peer.framework, peer.version):
        pytest.skip("It is newer than the one that the other tests use here.")
    return linked(name, peer.packages.split(), folder)


def needs_peers_python(name):
    """Skip unless a peer was installed for this Python, as a compiled module must have been."""
    if not ROOT.joinpath(".envs", name, "lib", "python{}.{}".format(*sys.version_info)).exists():
        pytest.skip(f"The peer {name} is for another Python.")


def linked(name, packages, folder):
    """Link these packages of a peer's environment into `folder`, and return that."""
    found = list(ROOT.glob(f".envs/{name}/lib/*/site-packages"))
    need(found, f"The peer {name} is missing: run scripts/peers.")
    for package in packages:
        (folder / package).symlink_to(found[0] / package)
    return str(folder)
