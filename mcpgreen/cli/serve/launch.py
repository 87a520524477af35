"""Builds the Server that the flags of `mcpgreen-serve` describe, and serves it.

What only some flags need is imported where they are acted on, to keep the start quick.
"""

from __future__ import annotations

import importlib.util
import inspect
import os
import signal
import sys
from argparse import Namespace
from functools import partial
from typing import Any, Callable

from mcpgreen.app import Server
from mcpgreen.cli.serve import flags, targets
from mcpgreen.cli.usage import UsageError, as_usage_error, split_names
from mcpgreen.errors import ConfigError
from mcpgreen.runtime import callthreads, childprocesses, fork
from mcpgreen.runtime.databases.ledger import watch_databases
from mcpgreen.runtime.diagnostics import report, write_to_stderr
from mcpgreen.server.auth.principal import NamedCaller, Principal

# Lists the config files of the gateways that this process runs under, one on each line.
_MOUNTED_CONFIGS_VARIABLE = "MCPGREEN_MOUNTED_CONFIGS"


def on_stdio(args: Namespace) -> None:
    """Take stdin and stdout out of the target's reach, then import it and serve it."""
    from mcpgreen.server.stdio.serve import serve_stdio
    from mcpgreen.server.stdio.streams import PrivateStdio

    stdio = PrivateStdio()
    serve_stdio(_load(args).registry, stdio, owns_process=True, caller=_stdio_caller(args))


def on_http(args: Namespace) -> None:
    """Import the target, and serve it at the address of `--http`."""
    from mcpgreen.cli.serve.reload import stop_with_parent
    from mcpgreen.protocol.addresses import is_loopback
    from mcpgreen.server.http.standalone import CannotListen, serve_http

    stop_with_parent()
    host, port = args.http
    if not (is_loopback(host) or flags.verifies_tokens(args) or args.allow_unauthenticated):
        raise UsageError(
            f"{host} is beyond loopback. Give --verify-token, --jwt-issuer or --django-auth, or "
            "--allow-unauthenticated to let in anyone who can reach it."
        )
    allowed_hosts = list(args.allowed_host)
    if not is_loopback(host) and host not in ("0.0.0.0", "::"):
        allowed_hosts.append(f"[{host}]" if ":" in host else host)
    server = _load(args)
    verify_token = _token_verifier(args)
    with as_usage_error(ConfigError):
        app = server.wsgi_app(
            verify_token=verify_token,
            required_scopes=args.required_scope,
            authorization_servers=args.authorization_server,
            resource_url=args.resource_url,
            allowed_hosts=allowed_hosts,
            allowed_origins=args.allowed_origin,
            allow_unauthenticated=args.allow_unauthenticated,
            health_path=args.health_path,
        )
    with as_usage_error(CannotListen):
        serve_http(app, host, port)


def _stdio_caller(args: Namespace) -> NamedCaller | None:
    """Return the caller that `--user` or `--principal` names, if either does."""
    scopes = tuple(split_names(args.principal_scopes or ""))
    if args.user and args.django:
        from mcpgreen.contrib.django.callers import NamedUser

        with as_usage_error(ConfigError):
            return NamedUser(args.user, scopes)
    if args.principal:
        return NamedCaller(Principal(args.principal, scopes), is_remote=False)
    return None


def _token_verifier(args: Namespace) -> Callable[[str], Any] | None:
    """Return the `verify_token` that the flags describe, if they describe one."""
    if args.verify_token:
        return targets.load_function(args.verify_token, "--verify-token")
    with as_usage_error(ConfigError, ValueError):
        jwt = None
        if args.jwt_issuer:
            from mcpgreen.server.auth.jwt import JwtVerifier

            audience = args.jwt_audience or args.resource_url
            jwt = JwtVerifier(args.jwt_issuer, audience, jwks_url=args.jwt_keys)
        if not args.django_auth:
            return jwt
        from mcpgreen.contrib import django

        claim, _, field = (args.jwt_user or "sub").partition("=")
        thread = flags.thread_option(args)
        return django.verifier(jwt, claim=claim, field=field or None, thread=thread)


def _load(args: Namespace) -> Server:
    """Prepare this process, and return the Server with everything that the flags add to it."""
    if args.directory:
        targets.change_directory(args.directory)
    targets.add_to_path(args.target or "")
    # Old scripts read their arguments as they are imported.
    sys.argv = [args.target or sys.argv[0]]
    # Before the target is imported, to see whether a transaction that it leaves open has written.
    watch_databases()
    server = _build(args)
    server.internals.load_again = partial(_build, args)
    with as_usage_error(ConfigError):
        server.internals.check_store()
    if flags.serves_application(args):
        from mcpgreen.cli.serve.applications import expose_application

        expose_application(server, args)
    if args.access_log:
        from mcpgreen.server.records.accesslog import log_access

        server.internals.add_record_reader(log_access)
    if args.otel:
        from mcpgreen.contrib import otel

        otel.install(server)
        if not otel.has_an_sdk():
            report("--otel records nothing until your code sets up the OpenTelemetry SDK.")
    server.internals.shared_upstreams.are_allowed = args.mount_shared
    for path in args.mount_config:
        _mount_config(server, path, args.mount_prefix)
    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _exit_on_sigterm)
        fork.run_in_child(_restore_default_sigterm)
    return server


def _build(args: Namespace) -> Server:
    """Import or make the Server. This is the part of `_load` that each worker process repeats."""
    if args.django:
        if importlib.util.find_spec("django") is None:
            raise UsageError(
                "--django needs Django. Install mcpgreen in the site's own environment."
            )
        from mcpgreen.contrib import django

        targets.set_up_django(args.django)
    app = targets.load_flask_app(args.flask) if args.flask else None
    if args.target is None:
        server = Server(flags.default_server_name(args))
    elif args.expose is None:
        server = targets.load_server(args.target)
    else:
        server = _expose_target(args)
    if args.django:
        django.install(server)
    if app is not None:
        from mcpgreen.contrib import flask

        flask.install(server, app)
    if args.user_errors:
        server.user_errors(*map(targets.load_exception_class, split_names(args.user_errors)))
    server.settings = flags.override_settings(server.settings, args)
    return server


def _expose_target(args: Namespace) -> Server:
    """Make a Server whose tools are the target's functions, for `--expose`."""
    source = targets.load(args.target)
    if inspect.isclass(source) or inspect.isfunction(source):
        source = targets.call_factory(source, args.target)
    name = getattr(source, "__name__", type(source).__name__)
    server = Server(name, instructions=inspect.getdoc(source))
    with as_usage_error(TypeError, ValueError):
        exposed = server.expose(
            source,
            split_names(args.expose) or None,
            exclude=split_names(*args.exclude),
            concurrent=args.concurrent,
            thread=args.thread,
            process=args.process,
            capture_output=args.capture_output,
        )
    if not exposed:
        raise UsageError(f"{args.target} has no public function that can be served.")
    return server


def _mount_config(server: Server, path: str, prefix: str) -> None:
    """Mount each server in a host's config file. `prefix` may hold `{server}`."""
    from mcpgreen.client.auth.stored_login import StoredLogin
    from mcpgreen.client.manager import ClientManager
    from mcpgreen.mounts.clients import prefix_for

    real_path = os.path.realpath(os.path.expanduser(path))
    parent_configs = os.environ.get(_MOUNTED_CONFIGS_VARIABLE, "").splitlines()
    if real_path in parent_configs:
        raise UsageError(f"{path} lists the gateway that serves it, which would start without end.")
    with as_usage_error(ConfigError, ValueError):
        # There is no timeout, because the caller cancels a call that takes too long for it.
        # The grace is short, because our own host often waits only 2 s for us to exit.
        servers = ClientManager.from_file(
            path,
            timeout=None,
            shutdown_grace=1,
            env={_MOUNTED_CONFIGS_VARIABLE: "\n".join([*parent_configs, real_path])},
            auth=StoredLogin(),
        )
        if not servers.names:
            raise ConfigError(f"{path} has no servers.")
        for name in servers.names:
            server.mount(servers.client(name), prefix_for(prefix, name))


def _exit_on_sigterm(number: int, frame: object) -> None:
    """Handle a SIGTERM that comes after serving has ended, while we wait for children to exit."""
    try:
        for thread in filter(callthreads.origin_of, callthreads.holding_up_exit()):
            write_to_stderr(
                f"mcpgreen: Exiting while {callthreads.describe(thread)} is still running."
            )
    finally:
        childprocesses.kill_live_groups()
        os._exit(0)


def _restore_default_sigterm() -> None:
    if signal.getsignal(signal.SIGTERM) is _exit_on_sigterm:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
