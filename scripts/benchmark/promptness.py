"""How soon our client has the result of a task."""

from __future__ import annotations

import contextlib
import itertools
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import perf_counter, sleep
from typing import Callable

from benchmark import contestants, httpload
from benchmark.comparison import Comparison, Samples, compare
from benchmark.sharing import SERVE_TASKS, running_redis
from mcpgreen import Client, Server

_PLACES = {
    "stdio": "on stdio",
    "http": "over HTTP",
    "stdio redis": "on stdio, with Redis",
    "http redis": "over HTTP, with Redis",
}
_QUICK = {**_PLACES, "in process": "in the same process", "handshake": "for a host with no tasks"}
_LONG = {
    **_PLACES,
    "elsewhere": "from another process",
    "handshake": "by `wait_for_task`",
    "celery": "on Celery",
}
COMPARISONS = {
    **{
        f"quick task {key}": Comparison(f"A task that ends at once, {place}", "a plain call", 5)
        for key, place in _QUICK.items()
    },
    **{
        f"long task {key}": Comparison(f"The result of a 10 s job, {place}", "the job", 1.01)
        for key, place in _LONG.items()
    },
}

# They end at different points between two polls.
_LENGTHS = [9.2, 9.6, 10.0, 10.4, 10.8]
_HANDSHAKE = ["2025-11-25"]


def quick_tasks() -> Samples:
    """Call `add` as a task and as a plain tool, in turns, through one unpatched client."""
    server = Server("bench")
    for name, is_task in (("add", False), ("add_as_task", True)):
        server.tool(_add, name=name, task=is_task)
    with _clients() as (clients, _), Client.in_process(server) as clients["in process"]:
        for key in _QUICK:
            as_task, plain = (partial(_timed, clients[key], n) for n in ("add_as_task", "add"))
            yield from compare(f"quick task {key}", as_task, plain, calls=20)


def long_tasks() -> Samples:
    """Run five jobs of about 10 s at once in each place. The one that is latest counts.

    Each is timed from its call to its result, less the length that it has beyond 10 s. The other
    process shares a Redis with the one that runs the job. Celery has that Redis as its broker and
    its result backend, and a worker with threads.
    """
    with _clients() as (clients, url), _celery(url) as celery, _http("--store", url) as other:

        def elsewhere(seconds: float) -> str:
            begun = clients["http redis"].submit_tool("nap", {"seconds": seconds})
            return other.task(begun.task_id).result().text

        jobs = {key: partial(_nap, client) for key, client in {**clients, "celery": celery}.items()}
        jobs["elsewhere"] = elsewhere
        for job in jobs.values():
            assert job(0) == "rested"
        with ThreadPoolExecutor(len(jobs) * len(_LENGTHS)) as threads:
            running = {key: [] for key in jobs}
            for seconds, key in itertools.product(_LENGTHS, jobs):
                running[key].append(threads.submit(_lateness, jobs[key], seconds))
                # So that no call waits behind the others for a core.
                sleep(0.02)
        for key in _LONG:
            latest = max(each.result() for each in running[key])
            yield f"long task {key}", "measured", (10 + latest) * 1e6
            yield f"long task {key}", "base", 10 * 1e6


def _add(a: int, b: int) -> int:
    return a + b


def _timed(client: Client, tool: str) -> float:
    before = perf_counter()
    result = client.call_tool(tool, {"a": 1, "b": 2})
    took = perf_counter() - before
    assert result.text == "3"
    return took


def _nap(client: Client, seconds: float) -> str:
    result = client.call_tool("nap", {"seconds": seconds})
    while task_id := result.raw.get("_meta", {}).get("mcpgreen/taskId"):
        result = client.call_tool("wait_for_task", {"task_id": task_id})
    return result.text


def _lateness(job: Callable[[float], str], seconds: float) -> float:
    before = perf_counter()
    assert job(seconds) == "rested"
    return perf_counter() - before - seconds


@contextlib.contextmanager
def _clients() -> Iterator[tuple[dict[str, Client], str]]:
    """Give a client for each place, and the URL of the Redis."""
    python, *args = SERVE_TASKS
    with contextlib.ExitStack() as stack:
        url, _ = stack.enter_context(running_redis())
        clients = {
            "stdio": Client.stdio(python, args),
            "http": _http(),
            "stdio redis": Client.stdio(python, [*args, "--store", url]),
            "http redis": _http("--store", url),
            "handshake": Client.stdio(
                python, [*args, "--task-wait", "6"], protocol_versions=_HANDSHAKE
            ),
        }
        yield {key: stack.enter_context(client) for key, client in clients.items()}, url


@contextlib.contextmanager
def _http(*flags: str) -> Iterator[Client]:
    with httpload.listening([*SERVE_TASKS, *flags, "--http"], {}) as port:
        httpload.connect(port).close()
        with Client.http(f"http://127.0.0.1:{port}/mcp") as client:
            yield client


@contextlib.contextmanager
def _celery(url: str) -> Iterator[Client]:
    program = contestants.program("serve_celery.py")
    env = {"BENCH_REDIS": url}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, program], env={**os.environ, **env}, **quiet) as worker:
        try:
            with Client.stdio(sys.executable, [*SERVE_TASKS[1:-1], program], env=env) as client:
                yield client
        finally:
            worker.kill()


RACES = {"quick-tasks": quick_tasks, "long-tasks": long_tasks}
