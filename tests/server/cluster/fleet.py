"""Several depots on one Redis, and a client that says which of them gets each request."""

import contextlib
import copy
import itertools
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support import HANDSHAKE, STATELESS, eventually, run
from tests.support.web import Browser, Site
from tests.support.wire import EVERYTHING, stateless_meta, text

HERE = Path(__file__).parent
_WITH_TASKS = stateless_meta({**EVERYTHING, "extensions": {"io.modelcontextprotocol/tasks": {}}})
_AS_JSON = {"Accept": "application/json"}
_numbers = itertools.count(1)


class Fleet(contextlib.ExitStack):
    def __init__(self, redis, folder, **env):
        super().__init__()
        self.redis, self.folder = redis, folder
        self.env = {"MCPGREEN_STORE": redis.url, "DEPOT_FOLDER": str(folder), **env}
        self.env["MCPGREEN_SECRET"] = env.get("MCPGREEN_SECRET", "")

    def start(self, kind="http", app="make_app", workers=1, flags=(), **env):
        options = {"cwd": HERE, **self.env, **env}
        if kind == "http":
            site = Site.serve(
                "depot.py:server", "--verify-token", "depot:verify", *flags, **options
            )
        else:
            flags = ["--preload", "--keep-alive", "0"]
            site = Site.gunicorn(f"depot:{app}()", kind, *flags, workers=workers, **options)
        return self.enter_context(site)

    def several(self, count, kind="http"):
        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(self.start, [kind] * count))

    def script(self, *arguments):
        """Run the depot as a program that serves nothing."""
        done = run("env", *(f"{k}={v}" for k, v in self.env.items()), *self._script, *arguments)
        assert done.returncode == 0, done.stderr
        return done

    _script = (sys.executable, HERE / "depot.py")

    def await_file(self, name):
        eventually((self.folder / name).exists)

    def release(self, name):
        (self.folder / f"{name}.go").touch()


class Visitor(Browser):
    def __init__(self, site, version=HANDSHAKE, who="ann"):
        super().__init__(site, version, who)
        self.open()

    def at(self, site):
        """Return the same client, as it is when a balancer picks another server."""
        other = copy.copy(self)
        other._port, other._last_id = site.port, next(_numbers) * 1000
        return other

    def says(self, tool, **arguments):
        return text(self.call(tool, **arguments).json())

    def retry(self, asked, tool, arguments, dish="pie"):
        content = {"action": "accept", "content": {"dish": dish}}
        return self.post(
            "tools/call",
            name=tool,
            arguments=arguments,
            requestState=asked["result"]["requestState"],
            inputResponses=dict.fromkeys(asked["result"]["inputRequests"], content),
            _meta={"progressToken": "p"},
        )

    def try_job(self, name, **arguments):
        arguments["name"] = name
        return self._with_tasks("tools/call", "job", name="job", arguments=arguments)

    def _with_tasks(self, method, target, hold=None, **params):
        """The official schemas do not have the extension, so its answers are only parsed."""
        params["_meta"] = {**_WITH_TASKS, "mcpgreen/hold": hold} if hold else _WITH_TASKS
        return json.loads(self.post(method, {"Mcp-Name": target, **_AS_JSON}, **params).body)

    def job(self, name, **arguments):
        return self.try_job(name, **arguments)["result"]["taskId"]

    def task(self, verb, task_id, **params):
        return self._with_tasks(f"tasks/{verb}", task_id, taskId=task_id, **params)

    def task_when(self, status, task_id):
        def look():
            task = self.task("get", task_id).get("result", {})
            return task.get("status") == status and task

        return eventually(look)


def stateless(site, who="ann"):
    return Visitor(site, STATELESS, who)


def fresh(prefix):
    return f"{prefix}{next(_numbers)}"


def heard(stream, *sites):
    """Return what a session's stream has carried, up to a mark that each of `sites` now sends."""
    events = []
    for site in sites:
        stateless(site).says("announce", what="log", subject=(mark := fresh("mark")))
        while (params := (event := stream.event()).get("params", {})).get("data") != mark:
            subject = params.get("uri") or params.get("data") or params.get("elicitationId")
            events.append(subject or event["method"])
    return events
