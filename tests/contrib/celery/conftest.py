import contextlib
import os
import runpy
import uuid
import weakref

import pytest

from mcpgreen import Client, Server, Settings
from tests.support import SERVE, STATELESS
from tests.support.celery import CELERY_SHOP, Worker, environment, nothing
from tests.support.redis import Redis


class Shop:
    """The app of shop.py, on a Redis of its own."""

    def __init__(self, stack, folder, **env):
        self._stack, self.folder = stack, folder
        self.redis = stack.enter_context(Redis())
        self.env = {**environment(self.redis, folder), **env}

    def worker(self, *flags, **options):
        return self._stack.enter_context(Worker(self.env, *flags, **options))

    def client(self, *flags, cwd=CELERY_SHOP, **options):
        arguments = [*SERVE[1:], *map(str, flags)]
        env = {**os.environ, **self.env, "PYTHONPATH": os.pathsep.join(self._paths())}
        options.setdefault("protocol_versions", [STATELESS])
        return Client.stdio(SERVE[0], arguments, env=env, cwd=str(cwd), **options)

    def serving(self, tasks, *flags, **options):
        return self.client("--celery", "shop:app", "--task", tasks, *flags, **options)

    def server(self, *tasks, name="shop", **settings):
        """Make a server in this process, for anyone."""
        from mcpgreen.contrib import celery

        server = Server(name, settings=Settings(**settings))
        celery.expose(server, self.app, tasks, allow=lambda ctx: True)
        return server

    def runs(self, mark):
        path = self.folder / "runs"
        return path.read_text().split().count(mark) if path.exists() else 0

    def release(self, mark):
        (self.folder / mark).touch()

    def _paths(self):
        return filter(None, [str(CELERY_SHOP), os.environ.get("PYTHONPATH")])


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """With a worker that runs one job at a time. Its `app` is the same app, in this process."""
    from celery import Celery, _state

    from mcpgreen.contrib.celery.runner import can_ask_for_result

    sample = Celery(set_as_current=False, fixups=[]).task(shared=False)(nothing)
    ignores = str(int(can_ask_for_result(sample)))
    with contextlib.ExitStack() as stack:
        shop = Shop(stack, tmp_path_factory.mktemp("shop"), IGNORE=ignores)
        shop.worker("--concurrency=1")
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.delenv("DJANGO_SETTINGS_MODULE", raising=False)
        for name, value in shop.env.items():
            patch.setenv(name, value)
        # Celery would give the tasks of this app to every other, and its `shared_task` too.
        patch.setattr(_state, "_on_app_finalizers", set(_state._on_app_finalizers))
        patch.setattr(_state, "_apps", weakref.WeakSet())
        shop.app = runpy.run_path(str(CELERY_SHOP / "shop.py"), run_name="shop")["app"]
        yield shop


@pytest.fixture
def mark(shop):
    mark = uuid.uuid4().hex
    yield mark
    shop.release(mark)


@pytest.fixture
def new_shop(stack, tmp_path):
    """With no worker yet."""
    return Shop(stack, tmp_path)
