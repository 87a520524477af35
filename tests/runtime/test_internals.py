"""What a user is told when gevent or urllib3 has dropped a name that we rely on."""

import importlib

import pytest

from tests.support import run_python
from tests.support.web import scripted_site

STDIO = "mcpgreen.Client.stdio(*KITCHEN).connect()"
HTTP = "mcpgreen.Client.http(sys.argv[1]).connect()"
# Deleting is not possible where the class is written in C.
OTHER_LOOP = "gevent.config.loop = type('loop', (), {'child': None})"


@pytest.mark.parametrize(
    ("package", "name", "removal", "use"),
    [
        ("gevent", "_get_hub", "del gevent.hub._get_hub", STDIO),
        ("gevent", "MAIN_THREAD_IDENT", "del gevent.hub.MAIN_THREAD_IDENT", STDIO),
        ("gevent", "set_hub", "del gevent.hub.set_hub", STDIO),
        ("gevent", "install_sigchld", OTHER_LOOP, STDIO),
        ("gevent", "_on_child", "del gevent.subprocess.Popen._on_child", STDIO),
        (
            "gevent",
            "LockType",
            "del gevent.thread.LockType",
            "import mcpgreen.runtime.patching.threads",
        ),
        ("urllib3", "_put_conn", "del urllib3.HTTPConnectionPool._put_conn", HTTP),
        ("urllib3", "ConnectionCls", "del urllib3.HTTPConnectionPool.ConnectionCls", HTTP),
    ],
)
def test_a_missing_name_is_reported_with_the_version(package, name, removal, use):
    program = f"""
        import sys, gevent.hub, gevent.subprocess, gevent.thread, urllib3, mcpgreen
        {removal}
        try:
            {use}
        except Exception as error:
            print(error)
    """
    with scripted_site(lambda request: (500, {}, b"")) as site:
        done = run_python(program, site.url)
    assert f"{package} {importlib.import_module(package).__version__}, which has no" in done.stdout
    assert f".{name}. Upgrade" in done.stdout
    assert done.stderr == ""


@pytest.mark.parametrize(
    ("name", "removal"),
    [
        ("_read_event", "del gevent.socket.socket.__base__._read_event"),
        ("_loop", "gevent.subprocess.Popen = type('Popen', (), {})"),
    ],
)
def test_patching_reports_a_missing_attribute_of_instances(name, removal):
    program = f"""
        import gevent.socket, gevent.subprocess, mcpgreen
        {removal}
        try:
            mcpgreen.patch()
        except RuntimeError as error:
            print(error)
    """
    assert f".{name}. Upgrade" in run_python(program).stdout


@pytest.mark.parametrize("name", ["MessageClass", "read_requestline", "provided_date"])
def test_the_http_server_does_not_start_if_a_hook_of_gevents_has_moved(name):
    program = f"""
        import gevent.pywsgi, mcpgreen
        from mcpgreen.server.http.standalone import serve_http
        del gevent.pywsgi.WSGIHandler.{name}
        try:
            serve_http(mcpgreen.Server("empty").wsgi_app(), "127.0.0.1", 0)
        except RuntimeError as error:
            print(error)
    """
    assert f"no WSGIHandler.{name}. Upgrade" in run_python(program, patched=True).stdout


def test_only_the_http_client_imports_urllib3():
    program = """
        import sys
        from mcpgreen import Client, Server
        with Client.stdio(*KITCHEN), Client.in_process(Server("empty")):
            print("urllib3" in sys.modules)
    """
    assert run_python(program).stdout == "False\n"


def test_the_unread_body_of_a_request_can_be_measured_and_skipped():
    program = """
        import socket
        from gevent import pywsgi
        from mcpgreen.runtime.internals import skip_unread_body, unread_body_bytes

        class Handler(pywsgi.WSGIHandler):
            def run_application(self):
                super().run_application()
                print(unread_body_bytes(self), end=" ")
                skip_unread_body(self)
                self.close_connection = True

        def app(environ, start_response):
            environ["wsgi.input"].read(1)
            start_response("400 Bad Request", [])
            return []

        server = pywsgi.WSGIServer(("127.0.0.1", 0), app, log=None, handler_class=Handler)
        server.start()
        for rest in ("Content-Length: 9||a", "Transfer-Encoding: chunked||9|a"):
            with socket.create_connection(server.address) as peer:
                peer.sendall(f"POST / HTTP/1.1|{rest}".replace("|", "\\r\\n").encode())
                assert peer.makefile("rb").read().startswith(b"HTTP/1.1 400")
    """
    assert run_python(program, patched=True).stdout == "8.0 inf "
