"""A site with MCP mounted in it. `python hosted.py NAME` serves it on that server."""

import contextlib
import ctypes
import itertools
import multiprocessing
import os
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import greenlet

from mcpgreen import Context, Server

server = Server("hosted")
pools = []


def say(text):
    os.write(2, f"{text}\n".encode())


@server.lifespan
@contextlib.contextmanager
def lifespan():
    yield
    say("cleaned up")


@server.resource("note://{name}")
def note(name: str):
    return name


@server.tool
def touch(uri: str):
    server.resource_updated(uri)


@server.tool
def pid():
    return os.getpid()


@server.tool
def nap(seconds: float):
    say("napping")
    time.sleep(seconds)
    return "rested"


@server.tool
def wait(ctx: Context):
    say("waiting")
    try:
        while True:
            time.sleep(0.01)
            ctx.check_cancelled()
    finally:
        say("stopped waiting")


@server.tool
def spin():
    say("spinning")
    turns = 0
    try:
        while turns >= 0:
            turns += 1
    finally:
        say("stopped spinning")


@server.tool
def keep_the_gil():
    # Written from C, so that the GIL is already held for good when the test reads it.
    libc = ctypes.PyDLL(None)
    sum(itertools.chain(map(libc.write, [2], [b"spinning\n"], [9]), itertools.repeat(0)))


@server.tool
def ask(ctx: Context):
    return ctx.elicit("Sure?", {"sure": bool}).action


@server.tool
def start_child(how: str):
    """Leave a forked child running, and return its pid."""
    forking = multiprocessing.get_context("fork")
    if how == "executor":
        pools.append(ProcessPoolExecutor(1, forking))
        return pools[-1].submit(os.getpid).result()
    if how == "process":
        child = forking.Process(target=signal.pause, daemon=True)
        child.start()
        return child.pid
    if not (child := os.fork()):
        signal.pause()
        os._exit(0)
    return child


@server.tool
def terminate_children_at_once():
    """Return the exit codes."""
    codes = set()
    for _ in range(20):
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[1])
        child.start()
        child.terminate()
        child.join()
        codes.add(child.exitcode)
    return str(codes)


@server.tool
def count_switches(seconds: float):
    switches = []
    greenlet.settrace(lambda *_: switches.append(1))
    time.sleep(seconds)
    greenlet.settrace(None)
    return len(switches)


def home(environ, start_response):
    start_response("200 OK", [("Content-Length", "4")])
    return [b"home"]


most = os.environ.get("MAX_STREAMS")
app = server.wsgi_app(keep_alive=600, max_streams=most and int(most)).mount(home)


def announce(port):
    say(f"http://127.0.0.1:{port}")


if __name__ == "__main__" and sys.argv[1] == "waitress":
    import waitress

    signal.signal(signal.SIGINT, signal.default_int_handler)
    site = waitress.create_server(app, host="127.0.0.1", port=0, threads=4)
    announce(site.effective_port)
    site.run()
elif __name__ == "__main__" and sys.argv[1] == "flask":
    import flask

    site = flask.Flask(__name__)
    site.wsgi_app = app
    site.run(port=0)
elif __name__ == "__main__" and sys.argv[1] == "runserver":
    from django.conf import settings
    from django.core.servers import basehttp

    settings.configure()

    class Announcing(basehttp.WSGIServer):
        def server_activate(self):
            super().server_activate()
            announce(self.server_port)

    basehttp.run("127.0.0.1", 0, app, threading=True, server_cls=Announcing)
