"""Finds the jobs that were lost with a Celery worker, of which its backend would never tell.

Every few seconds, one of the server's processes asks the workers which jobs they hold and the
broker how long each queue is, and stores that. A job is lost if no worker held it in several
censuses in a row, and it cannot be on its queue: it is known to have started, or that was empty.

Each census sends the latest revocations. Workers keep those in memory, so a new one gets them all.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from typing import Any, Callable

from celery import states

from mcpgreen.protocol.codec import Json
from mcpgreen.runtime.diagnostics import report_once
from mcpgreen.runtime.threads import ThreadPool
from mcpgreen.runtime.waiting import Event, Mutex
from mcpgreen.stores.store import Kept, Store, StoreUnavailable

_EVERY_SECONDS = 4.0
_REPLY_SECONDS = 2.0
_CACHED_SECONDS = 1.0
_IN_A_ROW = 4
_KEPT_SECONDS = 24 * 3600.0
# A queue stays in the census for this long after a job was sent to it or asked about.
_INTEREST_SECONDS = 3600.0
_MAX_REMEMBERED, _MAX_WORKERS = 10_000, 1000


class Census:
    """Any thread may call any method. All but `stop` may wait for the store."""

    def __init__(self, app: Any, name: str) -> None:
        self._app, self._name = app, name
        self._mutex = Mutex()
        # By store, what stops the thread that takes its censuses.
        self._stops: dict[Store, Event] = {}
        # When each queue was last put in the store. It is replaced whole, so it needs no lock.
        self._noted_at: dict[tuple[Store, str | None], float] = {}
        self._latest: tuple[Store | None, float, Json] = (None, 0, {})

    def watch(self, store: Store, queue: str | None) -> None:
        """See that censuses are taken, with this queue in them."""
        with self._mutex:
            if store not in self._stops:
                stop = self._stops[store] = Event()
                threads = ThreadPool(1, "mcpgreen-census")
                threads.submit(lambda: self._keep_taking(store, stop))
                threads.close()
        recently = time.time() - _EVERY_SECONDS * _IN_A_ROW
        if self._noted_at.get((store, queue), 0) < recently:
            self._add(store, "queues", queue or "", _INTEREST_SECONDS)
            # Old entries are dropped, since a router may choose a new queue for every job.
            noted = {key: at for key, at in self._noted_at.items() if at >= recently}
            self._noted_at = {**noted, (store, queue): time.time()}

    def stop(self) -> None:
        """Take no more censuses, until a job is sent or asked about."""
        stops, self._stops, self._noted_at = self._stops, {}, {}
        for stop in stops.values():
            stop.set()

    def revoke(self, store: Store, job_id: str) -> None:
        """Have a job revoked at the next census, and on each worker that starts later."""
        self._add(store, "revoked", job_id, _KEPT_SECONDS)

    def lacks(self, store: Store, job: Json) -> Callable[[str], bool]:
        """Return a function that says whether the job is lost. Give it a state read afterwards."""
        self.watch(store, job["queue"])
        known, read_at, census = self._latest
        if known is not store or time.time() > read_at + _CACHED_SECONDS:
            census = store.get(f"{self._name}:census") or {}
            self._latest = (store, time.time(), census)
        taken = census.get("taken", [])
        is_missing = (
            len(taken) == _IN_A_ROW
            and job["sentAt"] < taken[0]["at"]
            and time.time() < taken[-1]["at"] + 3 * _EVERY_SECONDS
            and not any(job["id"] in each["held"] or not each["isWhole"] for each in taken)
        )
        was_not_queued = all(each["queues"].get(job["queue"]) == 0 for each in taken)

        def is_lost(state: str) -> bool:
            # One that is to be tried again may be on its queue, whatever it did before.
            has_started = state != states.PENDING or job["id"] in census.get("orphans", ())
            return is_missing and (was_not_queued or (has_started and state != states.RETRY))

        return is_lost

    def _add(self, store: Store, table: str, name: str, seconds: float) -> None:
        def added(stored: Json | None) -> Kept:
            until = {**(stored or {}).get("until", {}), name: time.time() + seconds}
            current = sorted((t, k) for k, t in until.items() if t > time.time())
            return Kept({"until": {k: t for t, k in current[-_MAX_REMEMBERED:]}}, seconds)

        store.update(f"{self._name}:{table}", added)

    def _names(self, store: Store, table: str, kept_until: float) -> list[str]:
        until = (store.get(f"{self._name}:{table}") or {}).get("until", {})
        return [name for name, end in until.items() if end > kept_until]

    def _keep_taking(self, store: Store, stop: Event) -> None:
        while not stop.is_set:
            try:
                if self._has_the_turn(store):
                    self._take(store)
            except StoreUnavailable:
                pass
            except Exception as error:
                report_once(
                    f"Celery's workers cannot be asked what they run ({type(error).__name__}), so "
                    "a task that is lost with one would not be seen to fail."
                )
            stop.wait(_EVERY_SECONDS / 8)

    def _has_the_turn(self, store: Store) -> bool:
        ours = {"taker": os.urandom(8).hex()}
        turn = store.update(
            f"{self._name}:turn", lambda taken: None if taken else Kept(ours, _EVERY_SECONDS)
        )
        return turn == ours

    def _take(self, store: Store) -> None:
        key, began = f"{self._name}:census", time.time()
        if not (queues := self._names(store, "queues", began)):
            return
        last = store.get(key) or {"taken": [], "workers": {}, "orphans": []}
        known, last_at = last["workers"], max((each["at"] for each in last["taken"]), default=0)
        with self._app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
            lengths = {queue: _length(connection, queue) for queue in filter(None, queues)}
            workers, held = _ask_workers(self._app, connection, began)
            steady = {n for n, now in workers.items() if _has_gone_on(known.get(n), now, last_at)}
            since = began if workers.keys() - steady else last_at + _KEPT_SECONDS
            if workers and (revoked := self._names(store, "revoked", since)):
                self._app.control.revoke(revoked, connection=connection)
        gone = [i for name in known.keys() - steady for i in known[name]["active"]]
        orphans = [i for i in dict.fromkeys([*last["orphans"], *gone]) if i not in held]
        silent = {
            name: {**worker, "active": []}
            for name, worker in known.items()
            if name not in workers and worker["seenAt"] > began - _KEPT_SECONDS
        }
        # A worker with the solo pool is silent while it works. If none has ever answered, they may
        # all be such, or have no remote control.
        is_whole = bool(workers or silent) and not any(each["isSolo"] for each in silent.values())
        taken = [e for e in last["taken"] if e["at"] > began - 2 * _IN_A_ROW * _EVERY_SECONDS]
        taken.append({"at": began, "held": list(held), "queues": lengths, "isWhole": is_whole})
        census = {
            "taken": taken[-_IN_A_ROW:],
            "workers": dict([*silent.items(), *workers.items()][-_MAX_WORKERS:]),
            "orphans": orphans[-_MAX_REMEMBERED:],
        }
        store.put(key, Kept(census, _KEPT_SECONDS))


def _length(connection: Any, queue: str) -> int | None:
    with connection.channel() as channel:
        try:
            return int(channel.queue_declare(queue, passive=True).message_count)
        except connection.channel_errors as error:
            # With Redis, a queue that is empty does not exist.
            return 0 if "NOT_FOUND" in str(error) else None


def _ask_workers(app: Any, connection: Any, now: float) -> tuple[Json, set[str]]:
    """Describe the workers that answer, and return the ids of the jobs that they hold."""
    options = {"timeout": _REPLY_SECONDS, "connection": connection}
    if not (stats := app.control.inspect(**options).stats()):
        return {}, set()
    # Now that their number is known, there is no need to wait for more answers.
    inspect = app.control.inspect(destination=list(stats), **options)
    # In the order in which a job passes through them.
    waiting, reserved, active = inspect.scheduled(), inspect.reserved(), inspect.active(safe=True)
    workers = {
        name: {
            "seenAt": now,
            "pid": each.get("pid"),
            "uptime": each.get("uptime", 0),
            "isSolo": "solo" in str(each.get("pool", {}).get("implementation")),
            "active": _ids((active or {}).get(name, ())),
        }
        for name, each in stats.items()
    }
    lists = [jobs for each in (waiting, reserved, active) for jobs in (each or {}).values()]
    return workers, {job_id for jobs in lists for job_id in _ids(jobs)}


def _has_gone_on(before: Json | None, now: Json, last_at: float) -> bool:
    """Whether a worker was in the last census, and has not been restarted under the same name."""
    if before is None or before["seenAt"] != last_at:
        return False
    return bool(before["pid"] == now["pid"] and before["uptime"] <= now["uptime"])


def _ids(jobs: Iterable[Json]) -> list[str]:
    return [job.get("request", job)["id"] for job in jobs]
