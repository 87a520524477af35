"""What the tests of tasks share."""

from pathlib import Path

from mcpgreen import Client, ElicitAnswer
from tests.support import SERVE, SERVERS, eventually

JOBS = SERVERS / "jobs.py"
HAS_TASKS = {"elicitation": {"form": {}}, "extensions": {"io.modelcontextprotocol/tasks": {}}}


class Gate:
    """The file that a job waits for."""

    def __init__(self, path):
        self.path, self.arguments = str(path), {"gate": str(path)}

    def open(self, suffix=""):
        Path(self.path + suffix).touch()

    def has(self, what):
        return Path(f"{self.path}.{what}").exists()

    def wait_until(self, what):
        eventually(lambda: self.has(what), 10)


def on_stdio(*flags, target=JOBS, **options):
    options.setdefault("shutdown_grace", 0.2)
    return Client.stdio(SERVE[0], [*SERVE[1:], str(target), *flags], **options)


def named(request):
    return ElicitAnswer.accept({"name": "Ann"})


def id_in(result):
    """Read the id as a model would."""
    assert "still running" in result.text
    return result.text.split('task_id "')[1][:32]
