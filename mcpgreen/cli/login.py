"""`mcpgreen login`."""

from __future__ import annotations

import argparse
import os

from mcpgreen.cli.usage import UsageError, read_header, split_names
from mcpgreen.client.auth.person import OAuth
from mcpgreen.client.auth.stored import SECRET_VARIABLE
from mcpgreen.client.auth.stores import default_path
from mcpgreen.errors import AuthorizationRequired


def main(argv: list[str]) -> int:
    """Sign a person in, and store the tokens."""
    parser = argparse.ArgumentParser(
        "mcpgreen login",
        description="Sign in to a server. The other commands, and OAuth(), then use the tokens.",
        epilog=f"A client's secret is read from ${SECRET_VARIABLE}, now and for each refresh.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("url", metavar="URL")
    add("--scope", action="append", default=[], help="ask for this too; repeatable")
    add("--client-id", metavar="ID", help="a client that you have registered")
    add("--client-metadata-url", metavar="URL", help="the document that describes your client")
    add("--redirect-uri", metavar="URL", help="that client's, on loopback")
    add("--issuer", metavar="URL", help="the only issuer to use; a secret needs it")
    add("--header", action="append", default=[], metavar="'NAME: VALUE'", help="for the server")
    add("--no-browser", action="store_true", help="only print the page's address")
    args = parser.parse_args(argv)
    try:
        auth = OAuth(
            scopes=split_names(*args.scope),
            client_id=args.client_id,
            client_secret=(args.client_id and os.environ.get(SECRET_VARIABLE)) or None,
            client_metadata_url=args.client_metadata_url,
            redirect_uri=args.redirect_uri,
            issuer=args.issuer,
            store=default_path(),
        )
        auth.opens_browser, auth.is_attended = not args.no_browser, True
        auth.login(args.url, headers=dict(map(read_header, args.header)))
    except ValueError as error:
        raise UsageError(str(error)) from None
    except AuthorizationRequired:
        raise UsageError("--redirect-uri must be on loopback, at a port that is free.") from None
    print(f"Signed in. The tokens are in {os.path.expanduser(default_path())}.")
    return 0
