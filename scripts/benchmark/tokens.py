"""What checking a JWT adds to a call over HTTP."""

from __future__ import annotations

import contextlib
import json
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from benchmark import contestants, httpload
from benchmark.comparison import Comparison, Samples

COMPARISONS = {"jwt": Comparison("An HTTP call with a cached JWT", "no token", 1.2)}

_AUDIENCE = "https://bench.example/mcp"


def cached_jwt() -> Samples:
    """Race our server with no tokens against the same with `--jwt-issuer`."""
    command = contestants.servers()["mcpgreen"]
    load = httpload.Load("add", {"a": 1, "b": 2}, "3")
    with _issuer() as (url, token):
        flags = ["--jwt-issuer", url, "--jwt-audience", _AUDIENCE]
        rates = httpload.in_turns(
            {
                "base": ([*command, "--http"], load),
                "measured": ([*command, *flags, "--http"], load._replace(token=token)),
            },
            httpload.SHORT_SPELLS,
        )
    for name, rate in rates.items():
        yield "jwt", name, 1e6 / rate


@contextlib.contextmanager
def _issuer() -> Iterator[tuple[str, str]]:
    """Give the URL of an issuer on loopback, and one of its tokens."""
    key = rsa.generate_private_key(65537, 2048)
    public = jwt.get_algorithm_by_name("RS256").to_jwk(key.public_key(), as_dict=True)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            # One document serves as both the metadata and the set of keys.
            self.send_response(200)
            self.end_headers()
            self.wfile.write(
                json.dumps({"issuer": url, "jwks_uri": url, "keys": [public]}).encode()
            )

        def log_message(self, *arguments: object) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        claims = {"iss": url, "aud": _AUDIENCE, "sub": "bench", "scope": "read write"}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield url, jwt.encode({**claims, "exp": int(time.time()) + 3600}, key, "RS256")
        finally:
            server.shutdown()


RACES = {"jwt": cached_jwt}
