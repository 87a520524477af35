"""Tasks run on three servers behind HAProxy, while servers, Celery workers and Redis are killed.

Every task that was acknowledged must end, with its own result, and none may run twice.
"""

from __future__ import annotations

import argparse
import contextlib
import logging
import random
import re
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from mcpgreen import Client, ElicitAnswer, MCPError, RequestCancelled, RequestTimeout, RpcError
from mcpgreen.errors import INTERNAL_ERROR, INVALID_PARAMS
from tests.support import SERVE, STATELESS
from tests.support.celery import CELERY_SHOP, Worker, environment
from tests.support.proxies import free_port, round_robin
from tests.support.redis import Redis
from tests.support.web import Site

# By tool, its share of the tasks. Celery runs `work`.
TOOLS = {"work": 4, "sleep": 4, "ask": 2}
ENDS = ("completed", "failed", "cancelled")
CANCELLED_SHARE, LEAST_COMPLETED_SHARE = 0.1, 0.6
# No task works for more than 2 s, so one that takes this long has hung.
HANG_SECONDS = 120
# How long the task of a killed Celery worker's job goes on.
SILENCE_SECONDS = 30
BATCH = 2500


class Fleet:
    """Redis, three servers and two Celery workers."""

    def __init__(self, folder: Path, stack: contextlib.ExitStack) -> None:
        self._redis = stack.enter_context(Redis(persists=True))
        self._env = environment(self._redis, folder)
        self._sites: dict[int, Site] = {}
        self._workers: dict[str, Worker] = {}
        stack.callback(self.stop)
        self.kills: Counter[str] = Counter()
        self.tracebacks: list[str] = []
        for name in ("first", "second"):
            self._start_worker(name)
        while len(self._sites) < 3:
            self._start_site(free_port())
        self.ports = list(self._sites)

    def restart(self, kind: str, chance: random.Random) -> None:
        """Kill one process of this kind with SIGKILL, and start it again."""
        self.kills[kind] += 1
        if kind == "Redis":
            self._redis.kill()
            time.sleep(chance.uniform(0, 1))
            self._redis.start()
        elif kind == "servers":
            self._stop_site(port := chance.choice(self.ports))
            self._start_site(port)
        else:
            self._workers[name := chance.choice(list(self._workers))].kill()
            self._start_worker(name)

    def _start_worker(self, name: str) -> None:
        self._workers[name] = Worker(self._env, "--concurrency=6", name=name)

    def _start_site(self, port: int) -> None:
        flags = ["--store", self._redis.url, "--http", port, "--job-silence", SILENCE_SECONDS]
        self._sites[port] = Site(*SERVE, CELERY_SHOP / "soaked.py", *flags, **self._env)

    def _stop_site(self, port: int) -> None:
        with self._sites.pop(port) as site:
            if found := re.search(r"(?s)[^\n]*(Traceback|reference).{0,3000}", site.stderr):
                self.tracebacks.append(found[0])

    def stop(self) -> None:
        """Kill the workers and the servers."""
        for worker in self._workers.values():
            worker.kill()
        for port in list(self._sites):
            self._stop_site(port)


class Tasks:
    """Starts tasks, each with a mark of its own, and remembers how they ended."""

    def __init__(self, client: Client, seed: int) -> None:
        self._client, self._seed = client, seed
        self.refused: list[str] = []
        # By mark: the tool, the task's id, and the call that follows it.
        self.started: dict[str, tuple[str, str, Any]] = {}

    def start(self, number: int) -> None:
        """Call, each time with a new mark, until a task is acknowledged."""
        chance = random.Random(f"{self._seed} {number}")
        tool = chance.choices(list(TOOLS), list(TOOLS.values()))[0]
        cancels = chance.random() < CANCELLED_SHARE
        seconds = chance.uniform(0, 2 if cancels or chance.random() < 0.03 else 0.05)
        for attempt in range(HANG_SECONDS * 2):
            mark = f"{number}-{attempt}"
            with contextlib.suppress(MCPError):
                call = self._client.submit_tool(tool, {"mark": mark, "seconds": seconds})
                if (task_id := call.task_id) is not None:
                    break
            self.refused.append(mark)
            time.sleep(0.5)
        else:
            raise RuntimeError("The servers have stopped taking tasks.")
        if cancels and call.cancel():
            call = self._client.task(task_id)
        self.started[mark] = (tool, task_id, call)
        # Long enough to hold back the next, but one that is lost must not stop the flow.
        with contextlib.suppress(MCPError):
            call.result(4)

    def end_of(self, mark: str, deadline: float, asks_again: bool = False) -> str:
        """Wait for a task, and say how it ended."""
        _, task_id, call = self.started[mark]
        try:
            call = self._client.task(task_id) if asks_again else call
            result = call.result(max(deadline - time.monotonic(), 10 * asks_again))
        except RequestCancelled:
            return "cancelled"
        except RequestTimeout:
            return "hung"
        except RpcError as error:
            if error.code == INTERNAL_ERROR and re.search("has stopped|been heard", error.message):
                return "failed"
            return "lost" if error.code == INVALID_PARAMS else repr(error)
        except MCPError as error:
            return repr(error)
        return "completed" if result.text == mark else f"another result ({result.text:.80})"


def soak(args: argparse.Namespace, stack: contextlib.ExitStack) -> list[str]:
    """Run the tasks, print the counts, and return what went wrong."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    fleet, chance, began = Fleet(folder, stack), random.Random(args.seed), time.monotonic()
    port = stack.enter_context(round_robin(fleet.ports, "retries 3", "option redispatch 1"))
    client = Client.http(
        f"http://127.0.0.1:{port}/mcp",
        protocol_versions=[STATELESS],
        on_elicit=lambda request: ElicitAnswer.accept({"mark": request.message}),
    )
    tasks, ends, kinds = Tasks(stack.enter_context(client), args.seed), {}, []
    pool = ThreadPoolExecutor(args.threads)
    stack.callback(pool.shutdown, cancel_futures=True)
    for first in range(0, args.tasks, BATCH):
        jobs = [pool.submit(tasks.start, n) for n in range(first, min(first + BATCH, args.tasks))]
        while wait(jobs, chance.uniform(0.5, 1.5) * args.kill_every).not_done or kinds:
            kinds = kinds or chance.sample(["servers", "Celery workers", "Redis"], 3)
            fleet.restart(kinds.pop(), chance)
        for job in jobs:
            job.result()
        deadline = time.monotonic() + HANG_SECONDS
        ends.update({m: tasks.end_of(m, deadline) for m in tasks.started if m not in ends})
        print(f"{len(ends):,} tasks after {time.monotonic() - began:.0f} s", flush=True)
    # What Redis has at the end, having been killed once more, must be what each client was told.
    kills = Counter(fleet.kills)
    fleet.restart("Redis", chance)
    stored = dict(zip(ends, pool.map(lambda mark: tasks.end_of(mark, 0, True), ends)))
    fleet.stop()
    runs = Counter((folder / "runs").read_text().split())
    twice = [mark for mark, count in runs.items() if count > 1]
    changed = [f"{m}: {end}, then {stored[m]}" for m, end in ends.items() if stored[m] != end]
    counts = {t: Counter(e for m, e in ends.items() if tasks.started[m][0] == t) for t in TOOLS}
    for name, counted in {**counts, "all": Counter(ends.values()), "killed": fleet.kills}.items():
        print(f"{name}: {', '.join(f'{n:,} {what}' for what, n in counted.most_common())}")
    print(f"Not acknowledged: {len(tasks.refused):,} calls. Ran twice: {len(twice)}.")
    print(*fleet.tracebacks[:1], sep="", end="")
    checks = {
        "a task hung, was lost or had a wrong result": set(ends.values()) - set(ENDS),
        f"a task's end changed: {changed[:5]}": changed,
        f"a task ran twice: {[(m, tasks.started.get(m, '?')[0]) for m in twice[:5]]}": twice,
        "a completed task did not run": any(
            end == "completed" and not runs[mark] for mark, end in ends.items()
        ),
        "too few tasks completed": any(
            each["completed"] < LEAST_COMPLETED_SHARE * sum(each.values())
            for each in counts.values()
        ),
        "a server reported an internal error": fleet.tracebacks,
        "the run was too short to kill each kind of process": len(kills) < 3,
    }
    return [name for name, has_failed in checks.items() if has_failed]


def main() -> int:
    """Soak, and say what went wrong."""
    parser = argparse.ArgumentParser("scripts/soak --tasks", description=__doc__)
    parser.add_argument("tasks", type=int, nargs="?", default=10_000)
    parser.add_argument("--threads", type=int, default=48)
    parser.add_argument("--kill-every", type=float, default=3, help="seconds, on average")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    logging.getLogger("mcpgreen").setLevel(logging.ERROR)
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    with contextlib.ExitStack() as stack:
        faults = soak(args, stack)
    print(f"FAILED: {'; '.join(faults)}." if faults else "Every task ended once, as its own.")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
