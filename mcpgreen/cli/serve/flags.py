"""Every flag of `mcpgreen-serve`, and the rules on which go together.

To add a flag, put it in `LOADING_FLAGS` or `_SERVING_FLAGS`, add any rule to `_check_combination`,
and act on it in `launch.py` or `applications.py`. A field of `Settings` gets its flag by itself.
"""

from __future__ import annotations

import dataclasses
import os
import re
from argparse import ArgumentTypeError, Namespace

from mcpgreen._version import __version__
from mcpgreen.cli.usage import Flags, make_parser, repeatable, switch, value
from mcpgreen.server.settings import Settings

# In the value of `--api-header` or `--login-field`, a variable of the environment.
VARIABLE = re.compile(r"\$\{(\w+)\}")


def _parse_address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > 65_535:
        raise ArgumentTypeError(f"{text!r} is not like 8000 or 127.0.0.1:8000")
    return host.strip("[]") or "127.0.0.1", int(port)


def _parse_health_path(text: str) -> str:
    if not text.startswith("/") or text.rstrip("/") == "/mcp":
        raise ArgumentTypeError(f"{text!r} is not a path of its own, such as /healthz")
    return text


def _settings_flags() -> Flags:
    """Declare a flag for each field of Settings. Its value is None unless it is given."""
    flags = {}
    for field in dataclasses.fields(Settings):
        flag = "--" + field.name.replace("_", "-")
        text = field.metadata["help"]
        if field.name == "protocol_versions":
            flags[flag] = value("V,V", f"{text} (all)", type=lambda given: given.split(","))
        elif field.name in ("store", "rate_limit"):
            flags[flag] = value("URL" if field.name == "store" else "N/PERIOD", text)
        elif field.type == "bool":
            flags[flag] = switch(text, default=None)
        elif field.type == "str":
            flags[flag] = value("NAME", f"{text} ({field.default})")
        else:
            number = {"int": int, "float": float}[str(field.type)]
            flags[flag] = value("N", f"{text} ({field.default})", type=number)
    # This one is in LOADING_FLAGS.
    del flags["--write-scope"]
    return flags


# The flags that say what to serve, under their headings in --help. `mcpgreen list`, `call`, `read`
# and `check` take these too, and pass them on to the server that they start.
LOADING_FLAGS = {
    "loading a target": {
        "--expose": value("F,G", "serve its functions, or just these", nargs="?", const=""),
        "--exclude": repeatable("F,G*", "leave these out"),
        "--thread": switch("run --expose, or an application's calls, on native threads"),
        "--no-thread": switch("never do that, even if its database's driver does not yield"),
        "--process": switch("run what --expose serves in worker processes"),
        "--concurrent": switch("let calls of --expose and --cli overlap"),
        "--capture-output": switch("put what those print in their results"),
        "--django": value("SETTINGS", "set Django up, and treat each call as a request"),
        "--flask": value("APP", "give each call this app's context"),
        "--user-errors": value("NAME,NAME", "exceptions whose messages the model may read"),
        "--no-patch": switch("do not monkey-patch; calls run on threads"),
        "--directory": value("DIR", "change to this folder first"),
    },
    "a gateway, with or without a target": {
        "--mount-config": repeatable("FILE", "a host's file"),
        "--mount-prefix": value("P", "before their names (%(default)s)", default="{server}__"),
        "--mount-shared": switch("let its users share each stdio server"),
    },
    "a whole application, with or without a target": {
        "--api": switch("the API of --django or --flask, from the document that it has"),
        "--openapi": value("DOCUMENT", "the API in a file, at a URL, or at a path of the app"),
        "--admin": switch("Django's admin, to read"),
        "--pages": repeatable("PATTERN", "the pages and forms at these paths, such as '/staff/*'"),
        "--wsgi": value("MODULE:NAME", "any WSGI application, for --pages or --openapi"),
        "--command": repeatable("NAME,NAME", "Django's management commands"),
        "--cli": repeatable("MODULE:NAME", "a click command or group, or an argparse parser"),
        "--celery": value("MODULE:NAME", "a Celery app, whose workers run its --task"),
        "--task": repeatable("NAME,NAME", "tasks of that app"),
        "--user": value("NAME", "who is calling, over stdio"),
        "--user-from": value("MODULE:FUNCTION", "makes a user of the principal, over HTTP"),
        "--allow-commands": value("MODULE:FUNCTION", "who may run them over HTTP (superusers)"),
        "--allow-writes": switch("also send forms, and serve operations that write"),
        "--only": repeatable("PATTERN", "serve only these operations, by name, tag or path"),
        "--except": repeatable("PATTERN", "leave out these operations, paths or models"),
        "--show-secrets": repeatable("PATTERN", "show these hidden models or fields"),
        "--base-url": value("URL", "send requests here, over HTTP"),
        "--api-header": repeatable("'NAME: VALUE'", "send it with each; ${NAME} is a variable"),
        "--api-host": repeatable("HOST", "another host of the API, which gets those headers too"),
        "--login": value("PATH", "sign in to the pages through the form there"),
        "--login-field": repeatable("NAME=VALUE", "a value for that form; ${NAME} is a variable"),
        "--login-shared": switch("over --http, let every caller be that one user"),
        "--writable-table": repeatable("PATTERN", "a table that merely opening a page may write"),
    },
    "who is calling over stdio, and who may write": {
        "--principal": value("NAME", "for scopes= and allow=; or use Django's --user"),
        "--principal-scopes": value("A,B", "the scopes that they have"),
        "--write-scope": value("SCOPE", "what lets a token with scopes write (write)"),
    },
}

# The flags that say how to serve it.
_SERVING_FLAGS = {
    "HTTP": {
        "--http": value("[HOST:]PORT", "serve at /mcp, not on stdio", type=_parse_address),
        "--resource-url": value("URL", "the endpoint's public URL"),
        "--allow-unauthenticated": switch("go beyond loopback with no tokens"),
        "--required-scope": repeatable("SCOPE", "a scope that each token must have"),
        "--authorization-server": repeatable("URL", "who issues the tokens"),
        "--allowed-host": repeatable("HOST", "a Host besides loopback"),
        "--allowed-origin": repeatable("ORIGIN", "a web origin that may call"),
        "--health-path": value(
            "PATH", "say there whether the server is ready", type=_parse_health_path
        ),
    },
    "tokens, over HTTP": {
        "--verify-token": value("MODULE:FUNCTION", "check them with your own function"),
        "--django-auth": switch("accept the site's own, as its users"),
        "--jwt-issuer": value("URL", "accept this issuer's JWTs"),
        "--jwt-audience": repeatable("AUD", "what they must be for"),
        "--jwt-keys": value("URL", "its keys, if its metadata does not say"),
        "--jwt-user": value("CLAIM=FIELD", "with --django-auth, their user (sub=username)"),
    },
    "operating": {
        "--access-log": switch("write a line of JSON for each request"),
        "--otel": switch("make OpenTelemetry spans and metrics"),
        "--reload": switch("restart when a Python file changes"),
    },
    "settings (seconds; 0 turns a timer off)": _settings_flags(),
}


def parse_flags(argv: list[str]) -> Namespace:
    """Read the command line of `mcpgreen-serve`, or exit saying what is wrong with it."""
    parser = make_parser(
        "mcpgreen-serve",
        "Serve plain Python functions over MCP.",
        {
            "target": {
                "nargs": "?",
                "help": "a file, a module, either with :NAME, or an entry point",
            },
            "--version": {"action": "version", "version": f"mcpgreen {__version__}"},
        },
        groups=LOADING_FLAGS | _SERVING_FLAGS,
        usage="%(prog)s [TARGET] [options]",
        allow_abbrev=False,
    )
    args = parser.parse_args(argv)
    try:
        _check_combination(args)
        override_settings(Settings(), args)
    except ValueError as error:
        parser.error(str(error))
    return args


def format_loading_flags(args: Namespace) -> list[str]:
    """Turn the LOADING_FLAGS that were given back into words of a command line."""
    words = []
    for flags in LOADING_FLAGS.values():
        for flag, options in flags.items():
            given = getattr(args, flag.removeprefix("--").replace("-", "_"))
            if given is True:
                words.append(flag)
            elif isinstance(given, list):
                words += [f"{flag}={item}" for item in given]
            elif given != options.get("default"):
                words.append(f"{flag}={given}")
    return words


def override_settings(settings: Settings, args: Namespace) -> Settings:
    """Return a copy of `settings` with the values that flags give. Raises ValueError."""
    names = [field.name for field in dataclasses.fields(Settings)]
    given = {name: getattr(args, name) for name in names if getattr(args, name) is not None}
    return dataclasses.replace(settings, **given)


def verifies_tokens(args: Namespace) -> bool:
    """Whether the flags give a way to verify tokens."""
    return bool(args.verify_token or args.django_auth or args.jwt_issuer)


def serves_application(args: Namespace) -> bool:
    """Whether the flags serve some part of an application, so that no target is needed."""
    parts = (args.api, args.openapi, args.admin, args.pages, args.command, args.cli, args.celery)
    return any(parts)


def default_server_name(args: Namespace) -> str:
    """Name a server that has no target: after its application, or else "gateway"."""
    if not serves_application(args):
        return "gateway"
    source = args.django or args.flask or args.wsgi or args.celery or next(iter(args.cli), None)
    source = source or ("site" if args.pages else "api")
    return re.split(r"[.:]", os.path.basename(source))[0] or "gateway"


def thread_option(args: Namespace) -> bool | None:
    """Return the option `thread`, which is None where the database's driver is to decide."""
    return args.thread if args.thread or args.no_thread else None


def _check_combination(args: Namespace) -> None:
    """Raise ValueError, with the first rule's message, if the flags cannot work together."""
    exposes = args.expose is not None
    needs_target = exposes or not (args.mount_config or serves_application(args))
    has_api = args.api or args.openapi
    has_site = args.django or args.flask
    sends_requests = has_api or args.pages
    calls_as_user = args.admin or (sends_requests and has_site and not args.base_url)
    has_built_in_verifier = args.django_auth or args.jwt_issuer
    # Each rule is what would be wrong, and the message for it.
    rules = (
        # The target.
        (args.wsgi and not (args.pages or args.openapi), "--wsgi needs --pages or --openapi"),
        (needs_target and args.target is None, "the following arguments are required: target"),
        (args.exclude and not exposes, "--exclude needs --expose"),
        (args.concurrent and not (exposes or args.cli), "--concurrent needs --expose or --cli"),
        (args.capture_output and not exposes, "--capture-output needs --expose"),
        (
            args.process and (args.thread or not exposes),
            "--process goes with --expose, and not with --thread",
        ),
        (args.thread and args.no_thread, "give --thread or --no-thread, not both"),
        (args.health_path and not args.http, "--health-path needs --http"),
        # Applications.
        (args.api and not has_site, "--api needs --django or --flask; or name a file: --openapi"),
        (args.api and args.openapi, "--api finds the document, and --openapi names it; give one"),
        ((args.admin or args.command) and not args.django, "--admin and --command need --django"),
        (args.user and args.http, "--user is for stdio; over --http, each token says who calls"),
        (
            args.user and not (calls_as_user or args.django),
            "--user needs --django, or the API or pages of --flask; for other sites, see --login",
        ),
        (
            args.allow_commands and not (args.command or args.cli or args.celery),
            "--allow-commands needs --command, --cli or --celery",
        ),
        (bool(args.celery) != bool(args.task), "--celery and --task go together"),
        (
            args.show_secrets and not (args.admin or args.pages or (args.api and args.flask)),
            "--show-secrets needs --admin or --pages, or --api with --flask",
        ),
        (args.api_host and not has_api, "--api-host needs --api or --openapi"),
        (args.only and not (has_api or args.cli), "--only needs an API, or --cli"),
        (
            getattr(args, "except") and not (sends_requests or args.cli or args.admin),
            "--except has nothing to leave out",
        ),
        (
            (args.allow_writes or args.base_url or args.api_header) and not sends_requests,
            "--allow-writes, --base-url and --api-header need --api, --openapi or --pages",
        ),
        # Pages.
        (
            args.pages and not (has_site or args.wsgi or args.base_url),
            "--pages needs a site: --django, --flask, --wsgi or --base-url",
        ),
        (args.wsgi and (has_site or args.base_url), "--wsgi is the site; give no other"),
        (
            args.pages and args.django and args.flask,
            "--pages serves one site; give --django or --flask",
        ),
        (args.login and not args.pages, "--login needs --pages"),
        (
            args.writable_table and not (args.pages or (args.api and args.flask)),
            "--writable-table needs --pages, or --api with --flask",
        ),
        (bool(args.login) != bool(args.login_field), "--login and --login-field go together"),
        (args.login_shared and not args.login, "--login-shared needs --login"),
        (
            args.login and args.http and not args.login_shared,
            "--login with --http makes every caller one user of the site; if that is meant, give "
            "--login-shared",
        ),
        (args.login and args.user, "--login and --user each say who the user is; give one"),
        # Who is calling.
        (
            args.verify_token and has_built_in_verifier,
            "--verify-token takes the place of other ways",
        ),
        (has_built_in_verifier and not args.http, "--django-auth and --jwt-issuer need --http"),
        (args.django_auth and not args.django, "--django-auth needs --django"),
        (
            args.jwt_issuer and not (args.jwt_audience or args.resource_url),
            "--jwt-issuer needs --jwt-audience",
        ),
        (
            (args.jwt_audience or args.jwt_keys or args.jwt_user) and not args.jwt_issuer,
            "--jwt-audience, --jwt-keys and --jwt-user need --jwt-issuer",
        ),
        (args.jwt_user and not args.django_auth, "--jwt-user needs --django-auth"),
        (
            args.required_scope and args.http and not verifies_tokens(args),
            "--required-scope needs --verify-token, --jwt-issuer or --django-auth",
        ),
        (
            args.user_from and not verifies_tokens(args),
            "--user-from needs --verify-token or the like",
        ),
        (args.principal and args.http, "--principal is for stdio; over --http, tokens say who"),
        (args.principal and args.user and args.django, "--user is the principal; give one"),
        (
            args.principal_scopes and not (args.principal or (args.user and args.django)),
            "--principal-scopes needs --principal, or --user with --django",
        ),
    )
    for is_wrong, message in rules:
        if is_wrong:
            raise ValueError(message)
