"""Each race runs once and yields (measure, contestant, value). The caller repeats them."""

from __future__ import annotations

import contextlib
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from time import perf_counter

from benchmark import contestants, httpload
from benchmark.comparison import Comparison, Samples
from benchmark.turns import RANDOM, medians, turns
from benchmark.wire import Wire

COMPARISONS = {
    "two workers": Comparison("Two CPU-bound calls at once, in workers", "one call", 1.25),
    "worker round trip": Comparison("A round trip through a warm worker", "a plain one", 4),
    "on_call": Comparison("A round trip with `on_call`", "no hook", 1.1),
}

_WARM_UP_CALLS, _TIMED_CALLS = 1500, 1500
_SPELL = 100
_PIPELINED_CALLS, _BURSTS = 5000, 5
# The others take ten times as long over a burst, so one is enough to place them.
_CLOSE_RIVALS = ("mcpgreen", "baseline", "TypeScript")
_WARM_UP_ECHOES, _TIMED_ECHOES = 5, 20
_TIMED_STARTS = 7
_STALL_SECONDS, _PINGS = 1.0, 4
_CRUNCH_STEPS = 10_000_000


def _median_round_trips(wires: dict[str, Wire]) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in wires}
    for _ in range((_WARM_UP_CALLS + _TIMED_CALLS) // _SPELL):
        for name in turns(wires):
            wire = wires[name]
            calls = [(wire.call("add", a=n, b=1), str(n + 1)) for n in range(_SPELL)]
            times[name].append(statistics.median(wire.round_trip(*call) for call in calls))
    return medians(times, _WARM_UP_CALLS // _SPELL)


def _naps(wire: Wire, count: int, seconds: float) -> float:
    return wire.burst([wire.call("nap", seconds=seconds) for _ in range(count)], ["rested"] * count)


def _ping_during_spin(wire: Wire, delay: float) -> float:
    wire.send(wire.call("spin", seconds=_STALL_SECONDS))
    time.sleep(delay)
    before = perf_counter()
    wire.send(wire.frame("ping", {}))
    first, took = wire.receive(), perf_counter() - before
    wire.receive()
    return perf_counter() - before if b"spun" in first else took


def _pings(wire: Wire) -> tuple[float, float]:
    """Return the mean wait of a ping at a random moment of a stall, and that at its very start."""
    # One in each equal part, so that the start is as likely to be met as any other moment.
    part = _STALL_SECONDS / _PINGS
    waits = [_ping_during_spin(wire, (n + RANDOM.random()) * part) for n in range(_PINGS)]
    return statistics.mean(waits), _ping_during_spin(wire, 0)


def _call_after_bad_argument(wire: Wire) -> float:
    """Time a call that follows close behind the first bad argument that the server has had."""
    before = perf_counter()
    wire.send(wire.call("add", a="one", b=2) + wire.call("echo", text="next"))
    waits = {b'"next"' in wire.receive(): perf_counter() - before for _ in range(2)}
    return waits[True]


@contextlib.contextmanager
def _started(servers: dict[str, list[str]], stateless: bool = False) -> Iterator[dict[str, Wire]]:
    with contextlib.ExitStack() as stack:
        yield {name: stack.enter_context(Wire(run, stateless)) for name, run in servers.items()}


def _median_echoes(wires: dict[str, Wire]) -> dict[str, float]:
    text = "lorem ipsum " * 75_000
    times: dict[str, list[float]] = {name: [] for name in wires}
    for _ in range(_WARM_UP_ECHOES + _TIMED_ECHOES):
        for name in turns(wires):
            times[name].append(wires[name].round_trip(wires[name].call("echo", text=text), text))
    return {name: statistics.median(each[_WARM_UP_ECHOES:]) for name, each in times.items()}


def _additions(wire: Wire, count: int) -> float:
    frames = [wire.call("add", a=n, b=1) for n in range(count)]
    return wire.burst(frames, [str(n + 1) for n in range(count)])


def stdio() -> Samples:
    """Race the stdio servers."""
    with _started(contestants.servers()) as wires:
        for name, seconds in _median_round_trips(wires).items():
            yield "round trip", name, seconds * 1e6
            yield "memory", name, wires[name].peak_megabytes()
        for name, seconds in _median_echoes(wires).items():
            yield "echo", name, seconds * 1e3
        for name, wire in wires.items():
            if name not in _CLOSE_RIVALS:
                yield "pipelined", name, _PIPELINED_CALLS / _additions(wire, _PIPELINED_CALLS)
            if name != "bare loop":
                yield "sleeps", name, _naps(wire, 1000, 0.2) * 1e3
            at_random, at_the_start = _pings(wire)
            yield "ping", name, at_random * 1e3
            yield "first ping", name, at_the_start * 1e3
            if name in _CLOSE_RIVALS:
                # So that every server has done the same work when its memory is read.
                _additions(wire, _PIPELINED_CALLS)
            yield "memory under load", name, wire.peak_megabytes()
            if name != "bare loop":
                yield "bad argument", name, _call_after_bad_argument(wire) * 1e3


def pipelined() -> Samples:
    """Race the quickest servers on their first burst of calls, starting them afresh for each."""
    servers = {name: run for name, run in contestants.servers().items() if name in _CLOSE_RIVALS}
    times: dict[str, list[float]] = {name: [] for name in servers}
    for _ in range(_BURSTS):
        with _started(servers) as wires:
            _median_round_trips(wires)
            for name in turns(wires):
                times[name].append(_additions(wires[name], _PIPELINED_CALLS))
    for name, each in times.items():
        yield "pipelined", name, _PIPELINED_CALLS / statistics.median(each)


def stateless() -> Samples:
    """Race the round trip in the stateless revision."""
    with _started(contestants.servers(), stateless=True) as wires:
        for name, wire in wires.items():
            if name != "bare loop":
                wire.ask(wire.frame("server/discover", {}))
        for name, seconds in _median_round_trips(wires).items():
            yield "stateless round trip", name, seconds * 1e6


def start() -> Samples:
    """Race from launching a server to its first tool's answer, by way of its list of tools."""
    servers = contestants.servers()
    times: dict[str, list[float]] = {name: [] for name in servers}
    # Each server's first start brings its files into the page cache, and is not counted.
    for _ in range(1 + _TIMED_STARTS):
        for name in turns(servers):
            with Wire(servers[name]) as wire:
                assert wire.ask(wire.frame("tools/list", {}))["tools"]
                wire.round_trip(wire.call("add", a=1, b=2), "3")
                times[name].append(perf_counter() - wire.started_at)
    for name, each in times.items():
        yield "start", name, statistics.median(each[1:]) * 1e3


def client() -> Samples:
    """Race the blocking clients."""
    with contextlib.ExitStack() as stack:
        clients = {}
        for name, command in contestants.clients().items():
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            clients[name] = stack.enter_context(subprocess.Popen(command, **pipes))
            yield "client start", name, float(clients[name].stdout.readline()) * 1e3
        times: dict[str, list[float]] = {name: [] for name in clients}
        for _ in range((_WARM_UP_CALLS + _TIMED_CALLS) // _SPELL):
            for name in turns(clients):
                clients[name].stdin.write(b"%d\n" % _SPELL)
                clients[name].stdin.flush()
                times[name].append(statistics.median(json.loads(clients[name].stdout.readline())))
        for name, seconds in medians(times, _WARM_UP_CALLS // _SPELL).items():
            yield "client call", name, seconds * 1e6


def http() -> Samples:
    """Race one HTTP worker."""
    load = httpload.Load("add", {"a": 1, "b": 2}, "3")
    for name, rate in httpload.calls_per_second(contestants.servers(), load).items():
        yield "http", name, rate


def scaling() -> Samples:
    """Measure mcpgreen alone, at one size and at ten times that."""
    command = contestants.servers()["mcpgreen"]
    for size, scale in (("small", 1), ("large", 10)):
        with Wire(command) as wire:
            at_rest, pause = wire.peak_megabytes(), 1.0
            yield "in flight time", size, (_naps(wire, 1000 * scale, pause) - pause) * 1e3
            yield "in flight memory", size, wire.peak_megabytes() - at_rest
        with Wire(command, EXTRA_TOOLS=str(100 * scale)) as wire:
            wire.round_trip(wire.call("add", a=1, b=2), "3")
            yield "tools start", size, (perf_counter() - wire.started_at) * 1e3
            yield "tools memory", size, wire.peak_megabytes()
        with Wire(command, EXTRA_TOOLS=str(1000 * scale)) as wire:
            yield "listing", size, _list_every_page(wire, 1000 * scale) * 1e3
        fetch = [sys.executable, contestants.program("fetch_large.py"), str(5_000_000 * scale)]
        cost = json.loads(subprocess.check_output([*fetch, *command]))
        yield "reply time", size, cost["time"] * 1e3
        yield "reply memory", size, cost["memory"]


def process() -> Samples:
    """Measure what `process=True` costs a call, and what it gains on a second core."""
    serve = contestants.servers()["mcpgreen"][0]
    with Wire([serve, contestants.program("serve_processes.py")]) as wire:

        def crunch(calls: int) -> float:
            frames = [wire.call("crunch", steps=_CRUNCH_STEPS) for _ in range(calls)]
            return wire.burst(frames, ["crunched"] * calls)

        # This starts both workers.
        crunch(2)
        times: dict[str, list[float]] = {"add": [], "add_in_a_worker": []}
        for _ in range((_WARM_UP_CALLS + _TIMED_CALLS) // _SPELL):
            for tool in turns(times):
                calls = [(wire.call(tool, a=n, b=1), str(n + 1)) for n in range(_SPELL)]
                times[tool] += [wire.round_trip(*call) for call in calls]
        for tool, name in zip(times, ("base", "measured")):
            yield "worker round trip", name, statistics.median(times[tool][_WARM_UP_CALLS:]) * 1e6
        ones, twos = zip(*[(crunch(1), crunch(2)) for _ in range(3)])
        yield "two workers", "base", statistics.median(ones) * 1e6
        yield "two workers", "measured", statistics.median(twos) * 1e6


def on_call() -> Samples:
    """Measure what an `on_call` hook adds to a round trip."""
    serve, program = contestants.servers()["mcpgreen"][0], contestants.program("serve_hooked.py")
    commands = {"base": [serve, f"{program}:plain"], "measured": [serve, f"{program}:hooked"]}
    with _started(commands) as wires:
        for name, seconds in _median_round_trips(wires).items():
            yield "on_call", name, seconds * 1e6


def _list_every_page(wire: Wire, at_least: int) -> float:
    before, params, count = perf_counter(), {}, 0
    while True:
        page = wire.ask(wire.frame("tools/list", params))
        count += len(page["tools"])
        if "nextCursor" not in page:
            assert count >= at_least
            return perf_counter() - before
        params = {"cursor": page["nextCursor"]}


RACES = {
    "stdio": stdio,
    "pipelined": pipelined,
    "stateless": stateless,
    "start": start,
    "client": client,
    "http": http,
    "scaling": scaling,
    "process": process,
    "on-call": on_call,
}
