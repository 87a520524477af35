"""Stopping, streams, disconnects and forks, on each real WSGI server."""

import json
import os
import queue
import signal
import socket
import sys
import wsgiref.util
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from mcpgreen import Client, ConnectionFailed
from tests.support import ERAS, HANDSHAKE, PATIENCE, STATELESS, eventually, is_gone
from tests.support.web import Browser, Site
from tests.support.wire import stateless_meta, text

POOLS = ["waitress", "uwsgi", "gthread"]
DEVELOPMENT = ["flask", "runserver"]
# Longer than PATIENCE, so a test fails if the server sits it out.
LONG_GRACE = "300"


@pytest.fixture
def start(stack):
    """Start hosted.py on a server. Those that have a pool get four threads."""

    def start(host, *flags, **env):
        if host == "http":
            site = Site.serve("hosted.py", *flags, **env)
        elif host == "uwsgi":
            site = Site(*uwsgi_command(flags), **env)
        elif host in ("waitress", *DEVELOPMENT):
            site = Site(sys.executable, "hosted.py", host, **env)
        else:
            threads = ["--threads", "4"] * (host == "gthread")
            site = Site.gunicorn("hosted:app", host, *threads, *flags, **env)
        return stack.enter_context(site)

    return start


def uwsgi_command(flags):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    return [
        *(Path(sys.executable).with_name("uwsgi"), "--master", "--threads", "4", *flags),
        *("--http-socket", address, "--module", "hosted:app", "--virtualenv", sys.prefix),
        *("--hook-accepting1", f"print:http://{address}", "--worker-reload-mercy", LONG_GRACE),
    ]


def listen(site, version=HANDSHAKE):
    browser = Browser(site, version).open()
    if version == HANDSHAKE:
        return browser.http("GET")
    return browser.post("subscriptions/listen", notifications={"toolsListChanged": True})


def call(site, tool, **arguments):
    return Browser(site, STATELESS).call(tool, **arguments).json()


def says(site, line):
    return eventually(lambda: line in site.stderr)


def is_serving(site):
    return Browser(site).http("GET", path="/").body == b"home"


@pytest.mark.parametrize("host", POOLS)
def test_streams_get_half_of_the_threads(start, host):
    site = start(host)
    streams = [listen(site, version) for version in ERAS * 2]
    assert [stream.status for stream in streams] == [200, 200, 405, 405]
    assert is_serving(site)
    for version in ERAS:
        with Client.http(site.url, protocol_versions=version, on_list_changed=print) as client:
            assert client.list_tools()
            assert client.call_tool("nap", {"seconds": 0}).text == "rested"
    for stream in streams[:2]:
        stream.close()
        streams.append(eventually(lambda: (new := listen(site)).status == 200 and new))


@pytest.mark.parametrize("host", [*DEVELOPMENT, "gevent"])
def test_streams_are_not_rationed_where_there_is_no_pool(start, host):
    site = start(host)
    assert {stream.status for stream in [listen(site) for _ in range(12)]} == {200}


def test_streams_leave_a_gevent_worker_some_connections(start):
    site = start("gevent", "--worker-connections", "4")
    assert [stream.status for stream in [listen(site) for _ in range(4)]] == [200, 200, 405, 405]


@pytest.mark.parametrize(("most", "admitted"), [("0", 0), ("3", 3), ("9", 3)])
def test_max_streams_sets_the_share_but_leaves_a_thread(start, most, admitted):
    site = start("waitress", MAX_STREAMS=most)
    assert [stream.status for stream in [listen(site) for _ in range(4)]].count(200) == admitted


@pytest.mark.parametrize(
    ("environ", "admitted"), [({"wsgi.multithread": True}, 2), ({"wsgi.multithread": False}, 0)]
)
def test_an_unknown_server_gets_few_streams(server, stack, environ, admitted):
    app, statuses = server.wsgi_app(), []
    stack.callback(app.close)
    params = {"_meta": stateless_meta(), "notifications": {}}
    body = json.dumps(
        {"jsonrpc": "2.0", "id": 1, "method": "subscriptions/listen", "params": params}
    ).encode()
    for _ in range(3):
        request = {
            **environ,
            "REQUEST_METHOD": "POST",
            "CONTENT_TYPE": "application/json",
            "CONTENT_LENGTH": str(len(body)),
            "HTTP_MCP_METHOD": "subscriptions/listen",
            "HTTP_MCP_PROTOCOL_VERSION": STATELESS,
        }
        wsgiref.util.setup_testing_defaults(request)
        request["wsgi.input"].write(body)
        request["wsgi.input"].seek(0)
        response = app(request, lambda status, headers: statuses.append(status))
        stack.callback(getattr(response, "close", bool))
    assert statuses.count("200 OK") == admitted


def test_a_client_can_replace_its_stream_when_there_is_room_for_no_more(start):
    site = start("waitress")
    browser = Browser(site).open()
    streams = [browser.http("GET")]
    with Client.http(site.url, protocol_versions=STATELESS) as client:
        heard = queue.Queue()
        for uri in ("note://a", "note://b"):
            client.subscribe(uri, heard.put)
        client.call_tool("touch", {"uri": "note://b"})
        eventually(lambda: heard.get(timeout=PATIENCE) == "note://b")
        streams.append(browser.http("GET"))
        assert [stream.status for stream in streams] == [200, 200]
        with Client.http(site.url) as late, pytest.raises(ConnectionFailed, match="no room"):
            late.subscribe("note://a", print)


@pytest.mark.parametrize("host", POOLS)
def test_questions_never_take_the_last_thread(start, host):
    site = start(host)
    streams = [listen(site), listen(site)]
    first = Browser(site).open()
    asking = first.call("ask")
    question = asking.event()
    assert "no thread free" in text(Browser(site).open().call("ask").json())
    assert first.send({"id": question["id"], "result": {"action": "decline"}}).status == 202
    assert text(asking.json()) == "decline"
    assert {stream.status for stream in streams} == {200}


def test_a_sync_worker_refuses_a_question_that_it_could_not_hear_answered(start):
    assert "no thread free" in text(Browser(start("sync")).open().call("ask").json())


@pytest.mark.parametrize("host", [*POOLS, *DEVELOPMENT, "gevent", "gevent_pywsgi", "sync"])
def test_a_disconnect_cancels_and_a_long_body_gets_413(start, host):
    site = start(host)
    params = {"name": "wait", "_meta": stateless_meta()}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    with socket.create_connection(("127.0.0.1", site.port)) as connection:
        connection.sendall(
            "POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            f"MCP-Protocol-Version: {STATELESS}\r\nMcp-Method: tools/call\r\nMcp-Name: wait\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        says(site, "waiting")
    says(site, "stopped waiting")
    assert Browser(site).http("POST", b" " * 1_100_000).status == 413


@pytest.mark.parametrize("host", ["gevent", "gevent_pywsgi", "gthread", "uwsgi"])
def test_a_graceful_stop_ends_streams_at_once_and_lets_calls_finish(start, host):
    flags = ["--graceful-timeout", LONG_GRACE, "--keep-alive", "0"]
    if host == "uwsgi":
        flags = ["--hook-master-start", "unix_signal:15 gracefully_kill_them_all"]
    site = start(host, *flags)
    streams = [listen(site, version) for version in ERAS]
    with ThreadPoolExecutor() as pool:
        running = pool.submit(call, site, "nap", seconds=0.5)
        says(site, "napping")
        site.process.terminate()
        assert text(running.result()) == "rested"
    assert streams[0].event() is None
    assert "result" in streams[1].json()
    site.process.wait(PATIENCE)
    assert site.stderr.count("cleaned up") == 1


@pytest.mark.parametrize("host", ["gevent", "gthread", "uwsgi"])
def test_a_worker_that_has_served_enough_is_not_held_up_by_a_stream(start, host):
    flags = ["--graceful-timeout", LONG_GRACE, "--keep-alive", "0"]
    flags = ["--min-worker-lifetime", "0"] if host == "uwsgi" else flags
    site = start(host, "--max-requests", "4", *flags)
    stream = listen(site)
    assert text(call(site, "nap", seconds=0.3)) == "rested"
    if host == "uwsgi":
        # It counts a request only once that has ended.
        assert is_serving(site)
    assert stream.event() is None
    says(site, "cleaned up")
    assert is_serving(site)


@pytest.mark.parametrize("host", ["gevent", "gthread", "sync"])
def test_gunicorn_answers_and_cleans_up_though_a_tool_spins(start, host):
    site = start(host, "--graceful-timeout", "3")
    with ThreadPoolExecutor() as pool:
        spinning = pool.submit(call, site, "spin")
        says(site, "spinning")
        site.process.terminate()
        assert "shutting down" in spinning.result()["error"]["message"]
    site.process.wait(PATIENCE)
    assert site.stderr.count("cleaned up") == 1
    assert host != "gevent" or "stopped spinning" in site.stderr


@pytest.mark.parametrize(("host", "flags"), [("waitress", []), ("uwsgi", ["--die-on-term"])])
@pytest.mark.parametrize("tool", ["spin", "keep_the_gil"])
def test_sigterm_ends_the_other_servers_though_a_tool_spins(start, host, flags, tool):
    site = start(host, *flags)
    stream, worker = listen(site), int(text(call(site, "pid")))
    with ThreadPoolExecutor() as pool:
        pool.submit(call, site, tool)
        says(site, "spinning")
        site.process.terminate()
        site.process.wait(PATIENCE)
    assert is_gone(worker)
    stream.close()


def test_waitress_ends_streams_and_cleans_up_on_ctrl_c(start):
    site = start("waitress")
    stream = listen(site, STATELESS)
    site.process.send_signal(signal.SIGINT)
    site.process.wait(PATIENCE)
    assert "cleaned up" in site.stderr
    assert "still running" not in site.stderr
    stream.close()


@pytest.mark.parametrize("host", ["http", "gevent", *POOLS])
def test_forked_children_hold_none_of_the_servers_sockets(start, host):
    site = start(host)
    stream = listen(site)
    for how in ("executor", "process", "fork"):
        child = psutil.Process(int(text(call(site, "start_child", how=how))))
        eventually(lambda child=child: not child.net_connections("tcp"))
    # uWSGI blocks every signal in its threads, and a child inherits that.
    if host != "uwsgi":
        assert os.getpgid(child.pid) == site.process.pid
        eventually(lambda: is_gone(child.pid) or child.terminate())
    assert text(call(site, "nap", seconds=0)) == "rested"
    stream.close()


@pytest.mark.parametrize("host", ["http", "gevent", "gthread", "sync"])
def test_a_child_that_is_terminated_at_once_ends_and_the_server_goes_on(start, host):
    site = start(host)
    assert text(call(site, "terminate_children_at_once")) == "{-15}"
    assert text(call(site, "nap", seconds=0)) == "rested"


@pytest.mark.parametrize("host", ["http", "gevent"])
def test_idle_streams_do_not_wake(start, host):
    site = start(host)
    streams = [listen(site, version) for version in ERAS * 25]
    assert int(text(call(site, "count_switches", seconds=0.6))) < len(streams)
