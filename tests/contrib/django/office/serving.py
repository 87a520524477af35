"""How the tests start the office's admin, and call it."""

import contextlib
import functools
import os
import sys
from pathlib import Path

from mcpgreen import Client
from tests.support import SERVE, run

FOLDER = Path(__file__).parents[1]
FLAGS = ["--django", "office.settings", "--admin", "--user", "root"]


def environment(tmp_path_factory):
    return _filled(tmp_path_factory.getbasetemp() / "office.sqlite3")


@functools.cache
def _filled(database):
    """Fill a database, once for all the tests, which only read it."""
    made = {**os.environ, "OFFICE": str(database), "DJANGO_SETTINGS_MODULE": "office.settings"}
    done = run(sys.executable, "-m", "office.fill", cwd=FOLDER, env=made)
    assert done.returncode == 0, done.stderr
    return made


@contextlib.contextmanager
def serve(tmp_path_factory, *flags):
    arguments = [*SERVE[1:], *FLAGS, *flags]
    with Client.stdio(SERVE[0], arguments, env=environment(tmp_path_factory), cwd=FOLDER) as client:
        yield Admin(client)


class Admin:
    def __init__(self, client):
        self.call = client.call_tool

    def models(self):
        listed = self.call("admin_models").structured_content["models"]
        return {each["model"]: each for each in listed}

    def search(self, model, **arguments):
        found = self.call("admin_search", {"model": model, **arguments})
        return found.raise_for_error().structured_content

    def keys(self, model, **arguments):
        return [row["pk"] for row in self.search(model, **arguments)["rows"]]

    def report(self, model, **arguments):
        found = self.call("admin_report", {"model": model, **arguments})
        return found.raise_for_error().structured_content

    def refusal(self, model, tool="admin_search", **arguments):
        found = self.call(tool, {"model": model, **arguments})
        assert found.is_error, found.text
        return found.text

    def get(self, model, pk):
        found = self.call("admin_get", {"model": model, "pk": pk})
        return found.raise_for_error().structured_content

    def everything(self):
        """Return the text of each model's first page, and of its first record."""
        texts = []
        for model in self.models():
            page = self.call("admin_search", {"model": model})
            texts.append(page.text)
            for row in (page.structured_content or {}).get("rows", [])[:1]:
                texts.append(self.call("admin_get", {"model": model, "pk": row["pk"]}).text)
        return "\n".join(texts)
