"""What a Redis store costs: to a call, to waiting tasks, and to Redis itself."""

from __future__ import annotations

import contextlib
import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Callable

import orjson
import redis

from benchmark import contestants, httpload
from benchmark.comparison import Comparison, Samples
from benchmark.turns import RANDOM, turns
from benchmark.wire import STATELESS_META, Wire

COMPARISONS = {
    "redis": Comparison("A stateless HTTP call with Redis", "no store", 1.05),
    "tasks/get": Comparison("`tasks/get` with 10,000 tasks waiting", "100 waiting", 1.2),
}

SERVE_TASKS = [sys.executable, "-m", "mcpgreen", "serve", contestants.program("serve_tasks.py")]
_WITH_TASKS = {
    **STATELESS_META,
    "io.modelcontextprotocol/clientCapabilities": {
        "extensions": {"io.modelcontextprotocol/tasks": {}}
    },
}
_WAITING = {"base": 100, "measured": 10_000}
_AT_ONCE = 10
_WARM_UP_SPELLS, _TIMED_SPELLS, _SPELL = 2, 8, 100
_COUNTED = 500
_LISTENING = 50


def stateless_call() -> Samples:
    """Race our server with no store against the same with a Redis."""
    load = httpload.Load("add", {"a": 1, "b": 2}, "3")
    with running_redis() as (url, _):
        stores = {"base": "memory", "measured": url}
        rates = httpload.in_turns(
            {
                name: ([*SERVE_TASKS, "--store", store, "--http"], load)
                for name, store in stores.items()
            },
            httpload.SHORT_SPELLS,
        )
    for name, rate in rates.items():
        yield "redis", name, 1e6 / rate


def waiting_tasks() -> Samples:
    """Leave few tasks waiting in one server and many in another, and ask about them in turns."""
    with contextlib.ExitStack() as stack:
        wires, ids = {}, {}
        for name, count in _WAITING.items():
            url, _ = stack.enter_context(running_redis())
            wire = wires[name] = stack.enter_context(Wire(SERVE_TASKS, True, MCPGREEN_STORE=url))
            wire.meta = {"_meta": _WITH_TASKS}
            wire.round_trip(wire.call("add", a=1, b=2), "3")
            before, ids[name] = wire.peak_megabytes(), []
            for _ in range(count // _AT_ONCE):
                wire.send(b"".join(wire.call("wait") for _ in range(_AT_ONCE)))
                ids[name] += [_result(wire.receive())["taskId"] for _ in range(_AT_ONCE)]
        yield "task memory", "mcpgreen", wire.peak_megabytes() - before
        times: dict[str, list[float]] = {name: [] for name in wires}
        for _ in range(_WARM_UP_SPELLS + _TIMED_SPELLS):
            for name in turns(wires):
                for task_id in RANDOM.sample(ids[name], _SPELL):
                    took, line = wires[name].timed(
                        wires[name].frame("tasks/get", {"taskId": task_id})
                    )
                    assert _result(line)["status"] == "working"
                    times[name].append(took)
    for name, each in times.items():
        yield "tasks/get", name, statistics.median(each[_WARM_UP_SPELLS * _SPELL :]) * 1e6


def redis_time() -> Samples:
    """Measure the CPU time that Redis spends on each thing that a server asks of it."""
    with running_redis() as (url, client), contextlib.ExitStack() as stack:

        def each_of(job: Callable[[], Any]) -> float:
            job()
            before = _cpu_seconds(client)
            for _ in range(_COUNTED):
                job()
            return (_cpu_seconds(client) - before) / _COUNTED * 1e6

        with httpload.session([*SERVE_TASKS, "--store", url, "--http"]) as session:
            session.post("logging/setLevel", level="info")
            yield "redis call", "mcpgreen", each_of(lambda: session.call("add", "3", a=1, b=2))

        wire = stack.enter_context(Wire(SERVE_TASKS, True, MCPGREEN_STORE=url))
        wire.meta = {"_meta": _WITH_TASKS}
        made = []

        def make_a_task() -> None:
            made.append(wire.ask(wire.call("add_as_task", a=1, b=2))["taskId"])

        def ask_about_one() -> None:
            assert wire.ask(wire.frame("tasks/get", {"taskId": made[0]}))["status"] == "completed"

        def announce() -> None:
            wire.round_trip(wire.call("announce"), "told")

        yield "redis task", "mcpgreen", each_of(make_a_task)
        yield "redis tasks/get", "mcpgreen", each_of(ask_about_one)
        yield "redis broadcast", "mcpgreen", (alone := each_of(announce))
        # To Redis, a process is one connection that has subscribed.
        for _ in range(_LISTENING):
            subscriber = stack.enter_context(client.pubsub())
            subscriber.subscribe("mcpgreen:bench:0:all")
            assert subscriber.get_message(timeout=10)
        yield "redis listener", "mcpgreen", (each_of(announce) - alone) / _LISTENING
        assert subscriber.get_message(timeout=10)["type"] == "message"


def _result(line: bytes) -> Any:
    return orjson.loads(line)["result"]


def _cpu_seconds(client: redis.Redis) -> float:
    info = client.info("cpu")
    return info["used_cpu_sys"] + info["used_cpu_user"]


@contextlib.contextmanager
def running_redis() -> Iterator[tuple[str, redis.Redis]]:
    """Give the URL of a Redis on loopback that saves nothing, and a client of it."""
    places = os.pathsep.join([os.environ["PATH"], str(Path(contestants.ENVS, "redis", "bin"))])
    program = shutil.which("redis-server", path=places)
    assert program, "This needs redis-server."
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--bind", "127.0.0.1", "--save", "", "--dir", folder, "--logfile", os.devnull]
        with httpload.listening([program, *flags, "--port"], {}) as port:
            httpload.connect(port).close()
            with redis.Redis("127.0.0.1", port) as client:
                yield f"redis://127.0.0.1:{port}/0", client


RACES = {"redis": stateless_call, "tasks": waiting_tasks, "redis-time": redis_time}
