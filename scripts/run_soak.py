"""Every call must end in its own answer or a typed error, and nothing may build up."""

from __future__ import annotations

import argparse
import ctypes
import faulthandler
import gc
import logging
import os
import random
import signal
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from mcpgreen import Client, ElicitAnswer, MCPError

SERVER = Path(__file__).resolve().parent.parent / "tests" / "servers" / "kitchen.py"
ERAS = ("2025-11-25", "2026-07-28")
HANG_SECONDS = 120
# Idle helper threads end after ten seconds.
SETTLE_SECONDS = 30
# Resident memory levels off as the threads' arenas fill. Python's own count shows a leak at once.
SLACK = {"memory": 16_000_000, "allocations": 3000}


def one_call(client: Client, chance: random.Random) -> str:
    """Make a call of some kind, check that its answer is its own, and name the outcome."""
    mark, draw = chance.getrandbits(70), chance.random()
    try:
        if draw < 0.6:
            assert client.call_tool("add", {"a": mark, "b": 1}).text == str(mark + 1)
        elif draw < 0.7:
            value = f"{mark} " * chance.randrange(1, 3000)
            assert client.call_tool("echo", {"value": value}).text == value
        elif draw < 0.76:
            seen, steps = [], [1, 2 + mark % 1000]
            client.call_tool("count", {"steps": steps}, on_progress=lambda n, *_: seen.append(n))
            assert seen == steps
        elif draw < 0.82:
            assert f'"view":"{mark}"' in client.read_resource(f"table://1?view={mark}").text
        elif draw < 0.86:
            assert client.call_tool("fail", {"kind": "bug"}).is_error
        elif draw < 0.9:
            assert client.get_prompt("tailored").messages[0].text == "please"
        elif draw < 0.95:
            client.call_tool(chance.choice(["nap", "nap_on_thread"]), timeout=0.005)
            raise AssertionError("A long sleep ended early.")
        else:
            call = client.submit_tool("nap", {"seconds": chance.random() / 100})
            call.cancel()
            assert call.result().text == "rested"
    except MCPError as error:
        return type(error).__name__
    return "answered"


def storm(clients: list[Client], calls: int, args: argparse.Namespace, seed: int) -> Counter[str]:
    """Make `calls` calls from many threads, while killing servers."""
    finished = threading.Event()
    kills: Counter[str] = Counter()

    def work(number: int) -> Counter[str]:
        chance, outcomes = random.Random(f"{seed} {number}"), Counter()
        for _ in range(number, calls, args.threads):
            outcomes[one_call(chance.choice(clients), chance)] += 1
            watch[number] = time.monotonic()
        del watch[number]
        return outcomes

    def kill_and_watch() -> None:
        chance = random.Random(seed)
        while not finished.wait(args.kill_every):
            if any(time.monotonic() - last > HANG_SECONDS for last in list(watch.values())):
                faulthandler.dump_traceback()
                os._exit(1)
            try:
                pid = chance.choice(clients).call_tool("whoami").structured_content["pid"]
            except MCPError:
                continue
            os.kill(pid, signal.SIGKILL)
            kills["servers killed"] += 1

    watch = dict.fromkeys(range(args.threads), time.monotonic())
    with ThreadPoolExecutor(args.threads + 1) as pool:
        killer = pool.submit(kill_and_watch)
        try:
            outcomes = sum(pool.map(work, range(args.threads)), Counter())
        finally:
            finished.set()
        killer.result()
    return outcomes + kills


def at_rest(clients: list[Client]) -> dict[str, int]:
    """Measure this process once its helper threads have gone."""
    deadline = time.monotonic() + SETTLE_SECONDS
    while threading.active_count() > 2 and time.monotonic() < deadline:
        time.sleep(0.1)
    for client in clients:
        client.ping()
    time.sleep(0.5)
    gc.collect()
    # Otherwise the allocator's spare pages in each thread's arena would look like growth.
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    me = psutil.Process()
    return {
        "memory": me.memory_info().rss,
        "allocations": sys.getallocatedblocks(),
        "descriptors": me.num_fds(),
        "threads": me.num_threads(),
        "children": len(me.children(recursive=True)),
    }


def main() -> int:
    """Warm up with a tenth of the calls, measure, make the rest, and measure again."""
    parser = argparse.ArgumentParser("scripts/soak", description=__doc__)
    parser.add_argument("--calls", type=int, default=200_000)
    parser.add_argument("--threads", type=int, default=32)
    parser.add_argument("--kill-every", type=float, default=3, metavar="SECONDS")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    logging.getLogger("mcpgreen").setLevel(logging.ERROR)
    command = ["-m", "mcpgreen", "serve", SERVER]
    answer = ElicitAnswer.accept({"word": "please"})
    clients = [
        Client.stdio(sys.executable, command, protocol_versions=era, on_elicit=lambda _: answer)
        for era in ERAS
    ]
    outcomes = storm(clients, args.calls // 10, args, args.seed)
    before = at_rest(clients)
    outcomes += storm(clients, args.calls - args.calls // 10, args, args.seed + 1)
    after = at_rest(clients)
    for client in clients:
        client.close()
    print(", ".join(f"{name}: {count:,}" for name, count in outcomes.most_common()))
    grown = [name for name in before if after[name] > before[name] + SLACK.get(name, 0)]
    for name in before:
        print(f"{name}: {before[name]:,} after the warm-up, {after[name]:,} at the end")
    if psutil.Process().children():
        grown.append("children after close")
    print(f"FAILED: {', '.join(grown)} grew." if grown else "Flat.")
    return int(bool(grown) or outcomes["answered"] < args.calls / 2)


if __name__ == "__main__":
    sys.exit(main())
