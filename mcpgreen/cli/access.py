"""The flags that say who is calling: by a token over HTTP, or by the operator's word on stdio."""

from __future__ import annotations

import argparse
from typing import Any

from mcpgreen.cli import targets
from mcpgreen.cli.usage import as_usage_error, first_fault, split_names
from mcpgreen.errors import ConfigError


def add_token_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say how tokens are verified over HTTP."""
    add = parser.add_argument_group("tokens, over HTTP").add_argument
    add("--verify-token", metavar="MODULE:FUNCTION", help="check them with your own function")
    add("--django-auth", action="store_true", help="accept the site's own, as its users")
    add("--jwt-issuer", metavar="URL", help="accept this issuer's JWTs")
    add("--jwt-audience", action="append", metavar="AUD", help="what they must be for; repeatable")
    add("--jwt-keys", metavar="URL", help="its keys, if its metadata does not say")
    add("--jwt-user", metavar="CLAIM=FIELD", help="with --django-auth, their user (sub=username)")


def add_principal_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that name the caller on stdio."""
    add = parser.add_argument_group("who is calling over stdio, and who may write").add_argument
    add("--principal", metavar="NAME", help="for scopes= and allow=; or use Django's --user")
    add("--principal-scopes", metavar="A,B", help="the scopes that they have")
    add("--write-scope", metavar="SCOPE", help="what lets a token with scopes write (write)")


def has_tokens(args: argparse.Namespace) -> bool:
    """Whether the flags have tokens verified."""
    return bool(args.verify_token or args.django_auth or args.jwt_issuer)


def fault_in(args: argparse.Namespace) -> str | None:
    """Say what is wrong with the way in which the flags are combined, if anything is."""
    is_built_in = args.django_auth or args.jwt_issuer
    rules = (
        (args.verify_token and is_built_in, "--verify-token takes the place of other ways"),
        (is_built_in and not args.http, "--django-auth and --jwt-issuer need --http"),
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
        (args.user_from and not has_tokens(args), "--user-from needs --verify-token or the like"),
        (args.principal and args.http, "--principal is for stdio; over --http, tokens say who"),
        (args.principal and args.user and args.django, "--user is the principal; give one"),
        (
            args.principal_scopes and not (args.principal or (args.user and args.django)),
            "--principal-scopes needs --principal, or --user with --django",
        ),
    )
    return first_fault(rules)


def verifier(args: argparse.Namespace) -> Any:
    """Return the `verify_token` that the flags describe, or None."""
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
        return django.verifier(jwt, claim=claim, field=field or None)


def caller(args: argparse.Namespace) -> Any:
    """Return who the flags say is calling over stdio, or None."""
    from mcpgreen.server.auth.principal import NamedCaller, Principal

    scopes = tuple(split_names(args.principal_scopes or ""))
    if args.user and args.django:
        from mcpgreen.contrib.django.callers import NamedUser

        with as_usage_error(ConfigError):
            return NamedUser(args.user, scopes)
    return NamedCaller(Principal(args.principal, scopes), False) if args.principal else None
