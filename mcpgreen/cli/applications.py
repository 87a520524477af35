"""The flags that serve a whole application: its API, its admin and its commands."""

from __future__ import annotations

import argparse
import dataclasses
import os
import re
from functools import partial
from typing import Any

from mcpgreen.cli import targets
from mcpgreen.cli.access import has_tokens
from mcpgreen.cli.usage import UsageError, as_usage_error, first_fault, read_header, split_names
from mcpgreen.errors import ConfigError
from mcpgreen.runtime.diagnostics import report

# Each flag, what stands for its value, whether it may be repeated, and its help.
_FLAGS = (
    ("--api", None, False, "the API of --django or --flask, from the document that it has"),
    ("--openapi", "DOCUMENT", False, "the API in a file, at a URL, or at a path of the app"),
    ("--admin", None, False, "Django's admin, to read"),
    ("--command", "NAME,NAME", True, "Django's management commands"),
    ("--cli", "MODULE:NAME", True, "a click command or group, or an argparse parser"),
    ("--celery", "MODULE:NAME", False, "a Celery app, whose workers run its --task"),
    ("--task", "NAME,NAME", True, "tasks of that app"),
    ("--user", "NAME", False, "who is calling, over stdio"),
    ("--user-from", "MODULE:FUNCTION", False, "makes a user of the principal, over HTTP"),
    ("--allow-commands", "MODULE:FUNCTION", False, "who may run them over HTTP (superusers)"),
    ("--allow-writes", None, False, "also serve operations other than GET"),
    ("--only", "PATTERN", True, "serve only these operations, by name, tag or path"),
    ("--except", "PATTERN", True, "leave these out, or these models of the admin"),
    ("--show-secrets", "PATTERN", True, "show these hidden models or fields of the admin"),
    ("--base-url", "URL", False, "send the API's calls here, over HTTP"),
    ("--api-header", "'NAME: VALUE'", True, "send it with each; ${NAME} is a variable"),
)
_VARIABLE = re.compile(r"\$\{(\w+)\}")


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that serve an application."""
    add = parser.add_argument_group("a whole application, with or without a target").add_argument
    for flag, value, repeats, text in _FLAGS:
        if value is None:
            add(flag, action="store_true", help=text)
        elif repeats:
            add(flag, action="append", default=[], metavar=value, help=f"{text}; repeatable")
        else:
            add(flag, metavar=value, help=text)


def is_wanted(args: argparse.Namespace) -> bool:
    """Whether the flags give a server something to serve."""
    return bool(args.api or args.openapi or args.admin or args.command or args.cli or args.celery)


def label(args: argparse.Namespace) -> str:
    """Return a name for the application, or nothing if the flags serve none."""
    source = args.django or args.flask or args.celery or next(iter(args.cli), "api")
    return re.split(r"[.:]", os.path.basename(source))[0] if is_wanted(args) else ""


def fault_in(args: argparse.Namespace) -> str | None:
    """Say what is wrong with the way in which the flags are combined, if anything is."""
    has_api, has_site = args.api or args.openapi, args.django or args.flask
    as_a_user = args.admin or (has_api and has_site and not args.base_url)
    has_commands, leaves_out = args.command or args.cli or args.celery, getattr(args, "except")
    rules = (
        (args.api and not has_site, "--api needs --django or --flask; or name a file: --openapi"),
        (args.api and args.openapi, "--api finds the document, and --openapi names it; give one"),
        ((args.admin or args.command) and not args.django, "--admin and --command need --django"),
        (args.user and args.http, "--user is for stdio; over --http, each token says who calls"),
        (args.user and not (as_a_user or args.django), "--user needs a site's API, or --django"),
        (
            args.allow_commands and not has_commands,
            "--allow-commands needs --command, --cli or --celery",
        ),
        (bool(args.celery) != bool(args.task), "--celery and --task go together"),
        (args.show_secrets and not args.admin, "--show-secrets needs --admin"),
        (args.only and not (has_api or args.cli), "--only needs an API, or --cli"),
        (
            leaves_out and not (has_api or args.cli or args.admin),
            "--except has nothing to leave out",
        ),
        (
            (args.allow_writes or args.base_url or args.api_header) and not has_api,
            "--allow-writes, --base-url and --api-header need --api or --openapi",
        ),
    )
    return first_fault(rules)


def serve(server: Any, args: argparse.Namespace) -> None:
    """Add to `server` what the flags ask for."""
    if not is_wanted(args):
        return
    from mcpgreen.server.auth.users import is_superuser
    from mcpgreen.server.patterns import Patterns

    user_from = targets.load_function(args.user_from, "--user-from")
    allow = targets.load_function(args.allow_commands, "--allow-commands")
    who = {"user": args.user, "user_from": user_from}
    only, exclude = Patterns(args.only, "--only"), Patterns(getattr(args, "except"), "--except")
    chosen = {"only": only, "exclude": exclude}
    # A pattern need fit only one of the admin, the API and the programs.
    with as_usage_error(ConfigError), only.shared(), exclude.shared():
        if args.django:
            from mcpgreen.contrib import django

            _require_a_caller(args)
            if args.admin:
                django.expose_admin(server, exclude=exclude, show_secrets=args.show_secrets, **who)
            if names := split_names(*args.command):
                options = {"allow": allow, "user_from": user_from, "thread": args.thread}
                django.expose_commands(server, names, **options)
        if args.api or args.openapi:
            _serve_api(server, args, who, chosen)
        if args.celery:
            _serve_celery(server, args, allow=allow, user_from=user_from)
        for target in args.cli:
            may_run = allow or partial(is_superuser, user_from=user_from)
            _serve_program(server, target, args, may_run, chosen)
    if args.search_above is not None:
        # Serving an API turns the search on, even if the flag said 0.
        server.settings = dataclasses.replace(server.settings, search_above=args.search_above)


def _require_a_caller(args: argparse.Namespace) -> None:
    from django.apps import apps

    goes_as_a_user = (args.api or args.openapi) and not args.base_url
    if (args.admin or goes_as_a_user) and apps.is_installed("django.contrib.auth"):
        if args.http and not has_tokens(args):
            raise UsageError("Each call is made as a user. Give --verify-token or --django-auth.")
        if not (args.http or args.user or (args.api_header and not args.admin)):
            raise UsageError("Each call is made as one of the site's users. Give --user NAME.")


def _serve_api(
    server: Any, args: argparse.Namespace, who: dict[str, Any], chosen: dict[str, Any]
) -> None:
    options = {
        "base_url": args.base_url,
        "headers": dict(map(_header, args.api_header)),
        "allow_writes": args.allow_writes,
        "thread": args.thread,
        **chosen,
    }
    if args.flask:
        from mcpgreen.contrib import flask

        flask.expose_api(server, targets.flask_app(args.flask), args.openapi, **who, **options)
    elif args.django:
        from mcpgreen.contrib import django

        django.expose_api(server, args.openapi, **who, **options)
    else:
        server.expose_openapi(args.openapi, **options)


def _serve_celery(server: Any, args: argparse.Namespace, **guards: Any) -> None:
    targets.prepare_path(args.celery)
    target = args.celery
    if not targets.split_target(target)[1]:
        # As `celery -A shop` does, look in `shop.celery` too.
        module = targets.load(target)
        is_inside = not hasattr(module, "app") and hasattr(module, "__path__")
        target = f"{module.__name__}.celery:app" if is_inside else f"{target}:app"
    app = targets.load(target)
    if args.http and not (args.allow_commands or has_tokens(args)):
        report("Celery tasks are for superusers, and nobody can sign in. See --allow-commands.")
    from mcpgreen.contrib import celery

    celery.expose(server, app, split_names(*args.task), **guards)


def _serve_program(
    server: Any, target: str, args: argparse.Namespace, allow: Any, chosen: dict[str, Any]
) -> None:
    from mcpgreen.expose.commands.command import refuse_prompts
    from mcpgreen.expose.commands.from_argparse import has_own_name, name_of_module

    refuse_prompts()
    where, name = targets.split_target(target)
    targets.prepare_path(target)
    module, program = targets.load(where), targets.load(target if name else f"{where}:main")
    is_parser = isinstance(program, argparse.ArgumentParser)
    server.expose_cli(
        program,
        name=name_of_module(module.__name__) if is_parser and not has_own_name(program) else None,
        main=getattr(module, "main", None) if is_parser else None,
        allow=allow,
        thread=args.thread,
        concurrent=args.concurrent,
        **chosen,
    )


def _header(text: str) -> tuple[str, str]:
    name, value = read_header(text, "--api-header")
    if unset := [each for each in _VARIABLE.findall(value) if each not in os.environ]:
        raise UsageError(f"--api-header {name} needs the variable {unset[0]}, which is not set.")
    return name, _VARIABLE.sub(lambda found: os.environ[found[1]], value)
