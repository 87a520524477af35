"""`mcpgreen logout`."""

from __future__ import annotations

import argparse
import sys

from mcpgreen.cli.usage import as_usage_error
from mcpgreen.client.auth.stored import StoredLogin
from mcpgreen.errors import AuthorizationFailed
from mcpgreen.net.fetching import shown


def main(argv: list[str]) -> int:
    """Forget and revoke stored tokens. The exit code is 1 if some could not be revoked."""
    parser = argparse.ArgumentParser(
        "mcpgreen logout", description="Forget a server's tokens, and have them revoked."
    )
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("url", nargs="?", metavar="URL")
    which.add_argument("--all", action="store_true", help="every server's, even in a damaged file")
    args, auth, code = parser.parse_args(argv), StoredLogin(), 0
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
            print(f"{'Signed out of' if had_tokens else 'Nobody was signed in to'} {shown(url)}.")
    return code
