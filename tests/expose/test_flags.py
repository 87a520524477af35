"""`--exclude` and `--capture-output`."""

import calendar
import sys

import pytest

from tests.support import run, write

CALL = [sys.executable, "-m", "mcpgreen", "call"]


def test_excluding_an_unknown_name_is_an_error(server):
    with pytest.raises(ValueError, match=r"'islaep' matches nothing\. The nearest is isleap"):
        server.expose(calendar, exclude=["weekday", "islaep"])
    assert not server.tools
    assert server.expose(calendar, ["isleap"], exclude=["weekday"]) == ["isleap"]
    done = run(*CALL, "calendar", "--expose", "--exclude", "islaep", "isleap", "year=2028")
    assert (bool(done.returncode), done.stdout) == (True, "")
    assert "'islaep' matches nothing. The nearest is isleap." in done.stderr


@pytest.mark.parametrize("flags", [[], ["--process"]])
def test_capturing_output(tmp_path, flags):
    write(tmp_path / "old.py", "def report(): print('3 shelves')")
    done = run(*CALL, "old", "--expose", "--capture-output", *flags, "report", cwd=tmp_path)
    assert done.stdout.strip() == "3 shelves", done.stderr
