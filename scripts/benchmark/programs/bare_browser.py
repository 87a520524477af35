"""The least that makes a request to a WSGI application, for the floors of the sites' races."""

from __future__ import annotations

import io
import re
from typing import Any
from urllib.parse import urlencode
from wsgiref.util import setup_testing_defaults

_HIDDEN_FIELD = re.compile(r'type="hidden" name="(\w+)" value="(\w+)"')


class Browser:
    """Keeps cookies, and reads nothing of a page but its hidden fields."""

    def __init__(self, app: Any, cookies: dict[str, str] | None = None) -> None:
        self._app = app
        self.cookies = cookies or {}

    def get(self, path: str) -> str:
        """Return a page."""
        return self._request("GET", path, b"")

    def submit(self, path: str, values: dict[str, str]) -> str:
        """Open a page, post its form, and return the page again, where the site redirects to."""
        hidden = dict(_HIDDEN_FIELD.findall(self.get(path)))
        self._request("POST", path, urlencode({**hidden, **values}).encode())
        return self.get(path)

    def _request(self, method: str, address: str, body: bytes) -> str:
        path, _, query = address.partition("?")
        environ = {
            "REQUEST_METHOD": method,
            "SCRIPT_NAME": "",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "HTTP_HOST": "localhost",
            "HTTP_COOKIE": "; ".join(map("=".join, self.cookies.items())),
            "CONTENT_TYPE": "application/x-www-form-urlencoded",
            "CONTENT_LENGTH": str(len(body)),
            "wsgi.input": io.BytesIO(body),
        }
        setup_testing_defaults(environ)
        response = self._app(environ, self._keep_cookies)
        text = b"".join(response).decode()
        response.close()
        return text

    def _keep_cookies(self, status: str, headers: list[tuple[str, str]]) -> None:
        for header, text in headers:
            if header == "Set-Cookie":
                name, _, value = text.partition(";")[0].strip().partition("=")
                self.cookies[name] = value
