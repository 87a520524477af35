import pytest

from tests.support import ROOT, need


@pytest.fixture(scope="session")
def peer():
    """Return the folder of another implementation's environment."""

    def find(name):
        folder = ROOT / ".envs" / name
        need((folder / ".made-from").exists(), f"The peer {name} is missing: run scripts/peers.")
        return folder

    return find
