"""An HTTP server's address, and the headers and certificates that its requests carry."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from mcpgreen.net.auth import Auth, Pauses

POST_HEADERS = {
    "Content-Type": "application/json",
    "Accept": "application/json, text/event-stream",
}
_DEFAULT_PORTS = {"http": 80, "https": 443}
_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


class HeaderToken(str):
    """What `auth` returns to have whole headers sent, in place of a bearer token."""

    headers: Mapping[str, str]

    def __new__(cls, headers: Mapping[str, str]) -> HeaderToken:
        """Use the headers as the text, so that two tokens are equal only if their headers are."""
        token = super().__new__(cls, repr(headers))
        token.headers = headers
        return token


def headers_of(token: str | None) -> Mapping[str, str]:
    """Return the headers that carry a token."""
    if isinstance(token, HeaderToken):
        return token.headers
    return {"Authorization": f"Bearer {token}"} if token else {}


class HttpTarget(NamedTuple):
    """A server's URL, and the settings for connecting and authenticating to it."""

    url: str
    headers: Mapping[str, str] = {}
    auth: Auth = Auth()
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    key_password: str | None = None
    connect_timeout: float | None = None
    idle_timeout: float | None = None
    # Shared by all of a client's connections.
    pauses: Pauses = Pauses()

    def __repr__(self) -> str:
        return f"<HttpTarget {without_secrets(self.url)}>"

    def check(self) -> None:
        """Raise ValueError for a setting that cannot work. The message never quotes its value."""
        try:
            parts = urlsplit(self.url)
        except ValueError:
            # Its own message may quote the password.
            raise ValueError("A server's URL has a malformed host, name or password.") from None
        if parts.scheme not in _DEFAULT_PORTS or not parts.hostname:
            raise ValueError("A server's URL starts with http:// or https:// and names a host.")
        for name, value in {**self.headers, "auth": self.auth.first_token or ""}.items():
            if not (value.isascii() and value.replace("\t", "").isprintable()):
                raise ValueError(f"The value of {name} has a character that a header cannot carry.")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file, the certificate that the key belongs to.")

    def tls_options(self, with_certificate: bool) -> dict[str, Any]:
        """Return urllib3's options for TLS, or raise OSError to name a file that is unusable."""
        options: dict[str, Any] = {}
        sources = {"ca_file": self.ca_file, **{v: os.environ.get(v) for v in _CA_VARIABLES}}
        for label, path in sources.items():
            if path:
                if not os.path.exists(path):
                    raise OSError(f"{label} names {path}, which does not exist")
                options["ca_cert_dir" if os.path.isdir(path) else "ca_certs"] = path
                break
        if with_certificate and self.cert_file:
            import ssl

            # Never None, or OpenSSL might ask for it on the terminal.
            password = self.key_password or ""
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(
                    self.cert_file, self.key_file, password
                )
            except OSError:
                raise OSError(
                    f"cert_file {self.cert_file} cannot be used. It must exist and be PEM, with "
                    "its key in it or in key_file, and an encrypted key needs its key_password"
                ) from None
            options.update(cert_file=self.cert_file, key_file=self.key_file, key_password=password)
        return options


class Origin(NamedTuple):
    """The parts of a URL that decide whether it gets a server's credentials."""

    scheme: str
    host: str | None
    port: int | None


def origin(url: str) -> Origin:
    """Return the origin of a URL. Raises ValueError for a bad port."""
    parts = urlsplit(url)
    return Origin(parts.scheme, parts.hostname, parts.port or _DEFAULT_PORTS.get(parts.scheme))


def without_credentials(url: str) -> str:
    """Return a URL less its user name and password."""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def without_secrets(url: str) -> str:
    """Return a URL as an error may show it: less its credentials, query and fragment."""
    return urlsplit(without_credentials(url))._replace(query="", fragment="").geturl()
