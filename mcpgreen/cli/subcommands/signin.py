"""`mcpgreen login` and `logout`, which store and forget a user's tokens for a server."""

from __future__ import annotations

import argparse
import os
import sys

from mcpgreen.cli.usage import (
    UsageError,
    as_usage_error,
    make_parser,
    parse_header,
    repeatable,
    split_names,
    switch,
    value,
)
from mcpgreen.client.auth.oauth import OAuth
from mcpgreen.client.auth.stored_login import SECRET_VARIABLE, StoredLogin
from mcpgreen.client.auth.stores import default_path
from mcpgreen.errors import AuthorizationFailed, AuthorizationRequired
from mcpgreen.net.fetching import shown_url


def login(argv: list[str]) -> int:
    """Sign the user in, and store the tokens."""
    parser = make_parser(
        "mcpgreen login",
        "Sign in to a server. The other commands, and OAuth(), then use the tokens.",
        {
            "url": value("URL"),
            "--scope": repeatable("SCOPE", "ask for this too"),
            "--client-id": value("ID", "a client that you have registered"),
            "--client-metadata-url": value("URL", "the document that describes your client"),
            "--redirect-uri": value("URL", "that client's, on loopback"),
            "--issuer": value("URL", "the only issuer to use; a secret needs it"),
            "--header": value("'NAME: VALUE'", "for the server", action="append", default=[]),
            "--no-browser": switch("only print the page's address"),
        },
        epilog=f"A client's secret is read from ${SECRET_VARIABLE}, now and for each refresh.",
        allow_abbrev=False,
    )
    args = parser.parse_args(argv)
    secret = os.environ.get(SECRET_VARIABLE) if args.client_id else None
    try:
        auth = OAuth(
            scopes=split_names(*args.scope),
            client_id=args.client_id,
            client_secret=secret or None,
            client_metadata_url=args.client_metadata_url,
            redirect_uri=args.redirect_uri,
            issuer=args.issuer,
            store=default_path(),
        )
        auth.opens_browser = not args.no_browser
        auth.is_interactive = True
        auth.login(args.url, headers=dict(map(parse_header, args.header)))
    except ValueError as error:
        raise UsageError(str(error)) from None
    except AuthorizationRequired:
        raise UsageError("--redirect-uri must be on loopback, at a port that is free.") from None
    print(f"Signed in. The tokens are in {os.path.expanduser(default_path())}.")
    return 0


def logout(argv: list[str]) -> int:
    """Forget and revoke stored tokens. The exit code is 1 if some could not be revoked."""
    parser = argparse.ArgumentParser(
        "mcpgreen logout", description="Forget a server's tokens, and have them revoked."
    )
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("url", nargs="?", metavar="URL")
    which.add_argument("--all", action="store_true", help="every server's, even in a damaged file")
    args = parser.parse_args(argv)
    auth = StoredLogin()
    code = 0
    if args.all and auth.oauth.store.discard_if_damaged():
        print("The damaged file of tokens has been emptied.")
    for url in auth.servers() if args.all else [args.url]:
        try:
            with as_usage_error(ValueError):
                had_tokens = auth.oauth.end_sign_in(url) if args.all else auth.oauth.logout(url)
        except AuthorizationFailed as error:
            print(f"mcpgreen: The tokens are forgotten, but not revoked. {error}", file=sys.stderr)
            code = 1
        else:
            print(
                f"{'Signed out of' if had_tokens else 'Nobody was signed in to'} {shown_url(url)}."
            )
    return code
