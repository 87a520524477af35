"""Acts on the flags that serve a whole application: its API, admin, pages, commands and tasks."""

from __future__ import annotations

import dataclasses
import os
from argparse import ArgumentParser, Namespace
from functools import partial
from typing import Any, Callable

from mcpgreen.app import Server
from mcpgreen.cli.serve import flags, targets
from mcpgreen.cli.usage import UsageError, as_usage_error, parse_header, split_names
from mcpgreen.errors import ConfigError
from mcpgreen.expose.patterns import Patterns
from mcpgreen.runtime.diagnostics import report
from mcpgreen.server.auth.users import is_superuser


def expose_application(server: Server, args: Namespace) -> None:
    """Add to `server` each part of the application that the flags ask for. Raises UsageError."""
    user_from = targets.load_function(args.user_from, "--user-from")
    allow = targets.load_function(args.allow_commands, "--allow-commands")
    only = Patterns(args.only, "--only")
    exclude = Patterns(getattr(args, "except"), "--except")
    show = Patterns(args.show_secrets, "--show-secrets")
    # A pattern need match in only one of the admin, the API, the pages and the programs.
    with as_usage_error(ConfigError), only.shared(), exclude.shared(), show.shared():
        if args.django:
            from mcpgreen.contrib import django

            _require_django_user(args)
            if args.admin:
                django.expose_admin(
                    server,
                    user=args.user,
                    user_from=user_from,
                    exclude=exclude,
                    show_secrets=show,
                    thread=flags.thread_option(args),
                )
            commands = split_names(*args.command)
            if commands:
                django.expose_commands(
                    server,
                    commands,
                    allow=allow,
                    user_from=user_from,
                    thread=flags.thread_option(args),
                )
        if args.api or args.openapi:
            _expose_api(server, args, user_from, only, exclude, show)
        if args.pages:
            _expose_pages(server, args, user_from, exclude, show)
        if args.celery:
            app = targets.load_celery_app(args.celery)
            if args.http and not (allow or flags.verifies_tokens(args)):
                report(
                    "Celery tasks are for superusers, and nobody can sign in. See --allow-commands."
                )
            from mcpgreen.contrib import celery

            celery.expose(server, app, split_names(*args.task), allow=allow, user_from=user_from)
        for target in args.cli:
            may_run = allow or partial(is_superuser, user_from=user_from)
            _expose_program(server, args, target, may_run, only, exclude)
    if args.search_above is not None:
        # Serving an API turns the search on, even if the flag said 0.
        server.settings = dataclasses.replace(server.settings, search_above=args.search_above)


def _require_django_user(args: Namespace) -> None:
    """Raise UsageError if calls will be made as a user of the site, and no flag says which."""
    from django.apps import apps

    calls_site_api = (args.api or args.openapi) and not args.base_url
    needs_session = args.admin or (args.pages and not (args.base_url or args.login))
    if (needs_session or calls_site_api) and apps.is_installed("django.contrib.auth"):
        if args.http and not flags.verifies_tokens(args):
            raise UsageError("Each call is made as a user. Give --verify-token or --django-auth.")
        if not (args.http or args.user or (args.api_header and not needs_session)):
            raise UsageError("Each call is made as one of the site's users. Give --user NAME.")


def _expose_api(
    server: Server,
    args: Namespace,
    user_from: Callable[..., Any] | None,
    only: Patterns,
    exclude: Patterns,
    show: Patterns,
) -> None:
    """Act on `--api` or `--openapi`."""
    options = {
        "base_url": args.base_url,
        "headers": dict(map(_parse_api_header, args.api_header)),
        "api_hosts": args.api_host,
        "allow_writes": args.allow_writes,
        "thread": flags.thread_option(args),
        "only": only,
        "exclude": exclude,
    }
    if args.flask:
        from mcpgreen.contrib import flask

        app = targets.load_flask_app(args.flask)
        writable = Patterns(args.writable_table, "--writable-table")
        for pattern in writable if args.pages else ():
            # The pages use it, even if the API does not.
            writable.note_match(pattern)
        options.update(show_secrets=show, writable_tables=writable)
        flask.expose_api(server, app, args.openapi, user=args.user, user_from=user_from, **options)
    elif args.django:
        from mcpgreen.contrib import django

        django.expose_api(server, args.openapi, user=args.user, user_from=user_from, **options)
    else:
        app = targets.load_wsgi_app(args.wsgi) if args.wsgi else None
        server.expose_openapi(args.openapi, app=app, **options)


def _expose_pages(
    server: Server,
    args: Namespace,
    user_from: Callable[..., Any] | None,
    exclude: Patterns,
    show: Patterns,
) -> None:
    """Act on `--pages`."""
    options = {
        "allow_writes": args.allow_writes,
        "exclude": exclude,
        "show_secrets": show,
        "writable_tables": args.writable_table,
        "headers": dict(map(_parse_api_header, args.api_header)),
        "login": args.login,
        "login_fields": dict(map(_parse_login_field, args.login_field)),
        "login_shared": args.login_shared,
        "thread": flags.thread_option(args),
    }
    if args.base_url:
        server.expose_pages(args.pages, base_url=args.base_url, **options)
    elif args.wsgi:
        server.expose_pages(args.pages, app=targets.load_wsgi_app(args.wsgi), **options)
    elif args.flask:
        from mcpgreen.contrib import flask

        app = targets.load_flask_app(args.flask)
        flask.expose_pages(server, app, args.pages, user=args.user, user_from=user_from, **options)
    else:
        from mcpgreen.contrib import django

        django.expose_pages(server, args.pages, user=args.user, user_from=user_from, **options)


def _parse_api_header(text: str) -> tuple[str, str]:
    name, value = parse_header(text, "--api-header")
    return name, _with_variables(value, f"--api-header {name}")


def _parse_login_field(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        # The text may be the password itself.
        raise UsageError("--login-field is like username=clerk, or 'password=${VARIABLE}'.")
    return name, _with_variables(value, f"--login-field {name}")


def _with_variables(value: str, flag: str) -> str:
    """Fill in each `${NAME}` from the environment."""
    try:
        return flags.VARIABLE.sub(lambda match: os.environ[match[1]], value)
    except KeyError as error:
        raise UsageError(f"{flag} needs the variable {error.args[0]}, which is not set.") from None


def _expose_program(
    server: Server,
    args: Namespace,
    target: str,
    allow: Callable[..., Any],
    only: Patterns,
    exclude: Patterns,
) -> None:
    """Act on one `--cli TARGET`. With no `:NAME`, the program is the module's `main`."""
    from mcpgreen.expose.commands.command import refuse_prompts
    from mcpgreen.expose.commands.from_argparse import has_own_name, name_of_module

    refuse_prompts()
    targets.add_to_path(target)
    location, attribute = targets.split_target(target)
    module = targets.load(location)
    program = targets.load(target if attribute else f"{location}:main")
    is_parser = isinstance(program, ArgumentParser)
    server.expose_cli(
        program,
        name=name_of_module(module.__name__) if is_parser and not has_own_name(program) else None,
        main=getattr(module, "main", None) if is_parser else None,
        allow=allow,
        thread=args.thread,
        concurrent=args.concurrent,
        only=only,
        exclude=exclude,
    )
