"""Builds the Server that the flags of `mcpgreen-serve` describe, and serves it."""

from __future__ import annotations

import inspect
import os
import signal
import sys
from argparse import Namespace
from functools import partial

from mcpgreen.app import Server
from mcpgreen.cli import access, applications, targets
from mcpgreen.cli.serveflags import with_flags
from mcpgreen.cli.usage import UsageError, as_usage_error, split_names
from mcpgreen.errors import ConfigError, MissingExtra
from mcpgreen.runtime import children, fork, started
from mcpgreen.runtime.databases.ledger import watch_databases
from mcpgreen.runtime.diagnostics import report, write_to_stderr

# The config files of the gateways that this process runs under.
_ABOVE = "MCPGREEN_MOUNTED_CONFIGS"


def on_stdio(args: Namespace) -> None:
    """Take stdin and stdout out of reach, then import the target and serve it."""
    from mcpgreen.server.stdio.serve import serve_stdio
    from mcpgreen.server.stdio.streams import PrivateStdio

    stdio = PrivateStdio()
    serve_stdio(_load(args).registry, stdio, owns_process=True, caller=access.caller(args))


def on_http(args: Namespace) -> None:
    """Import the target, and serve it at the address of `--http`."""
    from mcpgreen.cli.reload import stop_with_parent
    from mcpgreen.protocol.addresses import is_loopback
    from mcpgreen.server.http.standalone import CannotListen, serve_http

    stop_with_parent()
    host, port = args.http
    if not (is_loopback(host) or access.has_tokens(args) or args.allow_unauthenticated):
        raise UsageError(
            f"{host} is beyond loopback. Give --verify-token, --jwt-issuer or --django-auth, or "
            "--allow-unauthenticated to let in anyone who can reach it."
        )
    if args.required_scope and not access.has_tokens(args):
        raise UsageError("--required-scope needs --verify-token, --jwt-issuer or --django-auth.")
    server = _load(args)
    is_one_address = not is_loopback(host) and host not in ("0.0.0.0", "::")
    verify_token = access.verifier(args)
    with as_usage_error(ConfigError):
        app = server.wsgi_app(
            verify_token=verify_token,
            required_scopes=args.required_scope,
            authorization_servers=args.authorization_server,
            resource_url=args.resource_url,
            allowed_hosts=args.allowed_host
            + [f"[{host}]" if ":" in host else host] * is_one_address,
            allowed_origins=args.allowed_origin,
            allow_unauthenticated=args.allow_unauthenticated,
            health_path=args.health_path,
        )
    with as_usage_error(CannotListen):
        serve_http(app, host, port)


def _load(args: Namespace) -> Server:
    if args.directory:
        targets.enter(args.directory)
    targets.prepare_path(args.target or "")
    # Old scripts read their arguments as they are imported.
    sys.argv = [args.target or sys.argv[0]]
    # Before the target is imported, to see whether a transaction that it leaves open has written.
    watch_databases()
    server = _build(args)
    server.registry.load_again = partial(_build, args)
    with as_usage_error(ConfigError):
        server.check_store()
    applications.serve(server, args)
    if args.access_log:
        from mcpgreen.server.records.accesslog import log_access

        server.add_record_reader(log_access)
    if args.otel:
        _trace(server)
    server.registry.shared_upstreams.are_allowed = args.mount_shared
    for path in args.mount_config:
        _mount_config(server, path, args.mount_prefix)
    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _exit_now)
        fork.run_in_child(_forget_exit_now)
    return server


def _build(args: Namespace) -> Server:
    """Do the part of loading that each worker process does again."""
    if args.django:
        from mcpgreen.contrib import django

        targets.set_up_django(args.django)
    app = targets.flask_app(args.flask) if args.flask else None
    if args.target is None:
        server = Server(applications.label(args) or "gateway")
    else:
        server = targets.load_server(args.target) if args.expose is None else _exposed(args)
    if args.django:
        django.install(server)
    if app is not None:
        from mcpgreen.contrib import flask

        flask.install(server, app)
    if args.user_errors:
        server.user_errors(*targets.exception_classes(args.user_errors))
    server.settings = with_flags(server.settings, args)
    return server


def _trace(server: Server) -> None:
    with as_usage_error(MissingExtra):
        from mcpgreen.contrib import otel
    otel.install(server)
    if not otel.has_an_sdk():
        report("--otel records nothing until your code sets up the OpenTelemetry SDK.")


def _exit_now(*arguments: object) -> None:
    """Handle a SIGTERM that comes after serving has ended, while we wait for children to exit."""
    try:
        for thread in filter(started.origin_of, started.holding_up_exit()):
            write_to_stderr(f"mcpgreen: Exiting while {started.describe(thread)} is still running.")
    finally:
        children.kill_all()
        os._exit(0)


def _forget_exit_now() -> None:
    if signal.getsignal(signal.SIGTERM) is _exit_now:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _exposed(args: Namespace) -> Server:
    source = targets.load(args.target)
    if inspect.isclass(source) or inspect.isfunction(source):
        source = targets.call_factory(source, args.target)
    name = getattr(source, "__name__", type(source).__name__)
    server = Server(name, instructions=inspect.getdoc(source))
    with as_usage_error(TypeError, ValueError):
        exposed = server.expose(
            source,
            split_names(args.expose) or None,
            exclude=split_names(*args.exclude or ()),
            concurrent=args.concurrent,
            thread=args.thread,
            process=args.process,
            capture_output=args.capture_output,
        )
    if not exposed:
        raise UsageError(f"{args.target} has no public function that can be served.")
    return server


def _mount_config(server: Server, path: str, prefix: str) -> None:
    """Mount each server in a host's file. `prefix` may hold `{server}`."""
    from mcpgreen.client.auth.stored import StoredLogin
    from mcpgreen.client.manager import ClientManager
    from mcpgreen.mounts.clients import prefix_for

    real_path = os.path.realpath(os.path.expanduser(path))
    above = os.environ.get(_ABOVE, "").splitlines()
    if real_path in above:
        raise UsageError(f"{path} lists the gateway that serves it, which would start without end.")
    env = {_ABOVE: "\n".join([*above, real_path])}
    with as_usage_error(ConfigError, ValueError):
        # The caller decides how long a call may take, and cancels it when it has had enough.
        # Our children must be gone before our own host's patience, often 2 s, runs out.
        servers = ClientManager.from_file(
            path, timeout=None, shutdown_grace=1, env=env, auth=StoredLogin()
        )
        if not servers.names:
            raise ConfigError(f"{path} has no servers.")
        for name in servers.names:
            server.mount(servers.client(name), prefix_for(prefix, name))
