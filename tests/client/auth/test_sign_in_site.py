"""A site under gunicorn sends each user to sign in, and another worker finishes it."""

import contextlib
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from tests.client.auth.provider_browser import Browser, consent
from tests.support import eventually, run
from tests.support.web import Site

HERE = Path(__file__).parent


@pytest.mark.parametrize("worker", ["sync", "gevent"])
def test_each_user_has_their_own_sign_in_on_either_worker(notes, issuer, stack, tmp_path, worker):
    env = {"NOTES": notes.url, "DATABASE": str(tmp_path / "site.sqlite3")}
    made = run(sys.executable, HERE / "provider_django.py", env={**os.environ, **env})
    assert made.returncode == 0, made.stderr
    site = stack.enter_context(
        Site.gunicorn("provider_django:app", worker, workers=2, cwd=HERE, **env)
    )
    master = psutil.Process(site.process.pid)
    first, second = eventually(lambda: len(both := master.children()) == 2 and both)

    @contextlib.contextmanager
    def without(stopped):
        stopped.send_signal(signal.SIGSTOP)
        eventually(lambda: stopped.status() == psutil.STATUS_STOPPED)
        assert Browser().open(f"{site.root}/worker")[2] != str(stopped.pid)
        yield
        stopped.send_signal(signal.SIGCONT)

    for kind in "session", "model":
        page, browsers = f"{site.root}/{kind}/whoami", {"ann": Browser(), "bob": Browser()}
        with without(first):
            sent = {user: each.open(f"{page}?user={user}") for user, each in browsers.items()}
        assert [status for status, _, _ in sent.values()] == [302, 302], site.stderr
        back = {user: consent(location, user) for user, (_, location, _) in sent.items()}
        with without(second):
            assert browsers["bob"].open(back["ann"])[0] == 400
            assert [each.open(back[user])[0] for user, each in browsers.items()] == [302, 302]
        for stopped in first, second:
            # A refresh token works once, so the last worker must have saved the next.
            issuer.expire()
            with without(stopped):
                assert [each.open(page)[2] for each in browsers.values()] == ["ann", "bob"]
    assert len(issuer.forms("refresh_token")) == 8
    assert "Traceback" not in site.stderr
