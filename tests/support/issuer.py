"""An issuer of JWTs, on loopback."""

import contextlib
import json
import time
from functools import cache

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from tests.support.web import JSON, scripted_site

AUDIENCE = "https://shop.example/mcp"
_MAKERS = {
    "RS256": lambda: rsa.generate_private_key(65537, 2048),
    "PS384": lambda: rsa.generate_private_key(65537, 2048),
    "ES256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "ES384": lambda: ec.generate_private_key(ec.SECP384R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate,
}
ALGORITHMS = list(_MAKERS)


@cache
def private_key(name):
    """The name is an algorithm, and perhaps a space and more."""
    return _MAKERS[name.split()[0]]()


def jwk(name):
    algorithm = jwt.get_algorithm_by_name(name.split()[0])
    return {**algorithm.to_jwk(private_key(name).public_key(), as_dict=True), "kid": name}


class Issuer:
    def __init__(self):
        self.url, self.keys, self.is_up, self.fetches = "", [jwk("RS256")], True, 0

    def claims(self, **changes):
        usual = {"iss": self.url, "aud": AUDIENCE, "sub": "clerk", "exp": int(time.time()) + 600}
        return {name: value for name, value in {**usual, **changes}.items() if value is not None}

    def token(self, key="RS256", kid=None, **changes):
        headers = {} if kid == "" else {"kid": kid or key}
        return jwt.encode(self.claims(**changes), private_key(key), key.split()[0], headers)

    def respond(self, request):
        self.fetches += request.path == "/keys"
        document = {
            "/.well-known/openid-configuration": {
                "issuer": self.url,
                "jwks_uri": f"{self.url}/keys",
            },
            "/keys": {"keys": self.keys},
        }.get(request.path)
        if not (self.is_up and document):
            return 404 if self.is_up else 502, {}, b""
        return 200, JSON, json.dumps(document).encode()


@contextlib.contextmanager
def serving():
    issuer = Issuer()
    with scripted_site(issuer.respond) as site:
        issuer.url = site.url.removesuffix("/mcp")
        yield issuer
