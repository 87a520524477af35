"""Reads a Swagger 2 or OpenAPI 3 document, and follows the references inside it."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from typing import Any, Callable
from urllib.parse import unquote, urljoin, urlsplit

from mcpgreen.errors import ConfigError
from mcpgreen.expose.openapi import sizes
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import object_at
from mcpgreen.schema.results.plain import Unencodable, to_plain

MAX_BYTES = 256 << 20
_MOST_HOPS = 32
_LONGEST_SERVER_URL = 2000
_SERVER_VARIABLE = re.compile(r"\{([^{}]*)\}")
# YAML 1.1 reads a property named `on` as true, and an example as a date. OpenAPI asks for 1.2.
_OLD_YAML_TAGS = ("timestamp", "value", "bool")


class Unusable(Exception):
    """A part of a document cannot be understood. The message says why."""


class Document:
    """A parsed document. `url` is where it came from, if it was fetched."""

    def __init__(self, root: Any, label: str = "The document", url: str = "") -> None:
        try:
            plain = to_plain(root)
            text = json.dumps(plain, ensure_ascii=False)
        except (Unencodable, ValueError) as error:
            raise ConfigError(f"{label} is not JSON data: {error}") from None
        # JSON can spell half of a character, which no URL could carry.
        text, halves = re.subn("[\ud800-\udfff]", "\ufffd", text)
        self.root: Json = json.loads(text) if halves else plain
        if not isinstance(self.root, dict) or not self.root.keys() & {"openapi", "swagger"}:
            raise ConfigError(f'{label} is no OpenAPI document: it lacks "openapi" or "swagger".')
        self._label, self.url = label, url
        self.size = len(text)
        self._targets: dict[str, Any] = {}
        self._room = sizes.most_repeated(self.size)

    @property
    def title(self) -> str:
        """What the API calls itself, or nothing."""
        return str(object_at(self.root, "info").get("title") or "")

    @property
    def server_url(self) -> str:
        """Where it says that the API is: a whole URL, a path, or nothing."""
        root = self.root
        url = str(root.get("basePath") or "")
        if root.get("host"):
            schemes = items_at(root, "schemes") or [self.url.partition(":")[0] or "https"]
            url = f"{'https' if 'https' in schemes else 'http'}://{root['host']}/{url.lstrip('/')}"
        for server in [each for each in items_at(root, "servers") if isinstance(each, dict)][:1]:
            url = _filled_in(str(server.get("url") or ""), object_at(server, "variables"))
        if len(url) > _LONGEST_SERVER_URL:
            raise ConfigError(f"{self._label} has a server's URL of over 2,000 characters.")
        try:
            joined = urljoin(self.url, url or "/").rstrip("/")
            urlsplit(joined)  # To see that it can be read.
            return joined
        except ValueError:
            return ""

    def follow(self, node: Any, count: Callable[[Any], None]) -> Json:
        """Return the object that `node` is or refers to. Raises Unusable; never fetches.

        `count` is given each object that a reference leads to, and may raise to stop the work.
        """
        for _ in range(_MOST_HOPS):
            if not isinstance(node, dict):
                raise Unusable("a part of it is not an object")
            reference = node.get("$ref")
            if not isinstance(reference, str):
                return node
            if reference not in self._targets:
                self._targets[reference] = self._at(reference)
            target = self._targets[reference]
            count(target)
            beside = {key: value for key, value in node.items() if key != "$ref"}
            node = {**target, **beside} if beside and isinstance(target, dict) else target
        raise Unusable("its references go in a circle")

    def use(self, node: Any) -> Json:
        """Follow a path, an operation, a parameter or a body while the document is loaded."""
        return self.follow(node, self.count_use)

    def count_use(self, part: Any) -> None:
        """Note that a shared part is read once more. Raises ConfigError if that has no end."""
        self._room -= sizes.size_of(part)
        if self._room < 0:
            raise sizes.repeats_too_much("references", self._label)

    def _at(self, reference: str) -> Any:
        if not reference.startswith("#/"):
            raise Unusable(f"it refers to {reference:.100}, outside the document")
        node: Any = self.root
        for step in unquote(reference).split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            if isinstance(node, list) and re.fullmatch("[0-9]{1,9}", key) and int(key) < len(node):
                node = node[int(key)]
            elif isinstance(node, dict) and key in node:
                node = node[key]
            else:
                raise Unusable(f"it refers to {reference:.100}, which is not there")
        return node


def _filled_in(url: str, variables: Json) -> str:
    """Put each variable's default into a server's URL. Past the longest URL, the rest is lost."""

    def default_of(found: re.Match[str]) -> str:
        if found[1] not in variables:
            return found[0]
        return str(object_at(variables, found[1]).get("default", ""))[: _LONGEST_SERVER_URL + 1]

    return url if len(url) > _LONGEST_SERVER_URL else _SERVER_VARIABLE.sub(default_of, url)


def items_at(parent: Json, key: str) -> list[Any]:
    """Return `parent[key]` if it is an array, and otherwise an empty one."""
    value = parent.get(key)
    return value if isinstance(value, list) else []


def load(
    source: Mapping[str, Any] | str | os.PathLike[str], fetch: Callable[[str], bytes | None]
) -> Document:
    """Read a dict or a file, or what `fetch` gives for a URL or a path. Raises ConfigError."""
    if isinstance(source, Mapping):
        sizes.check_sharing(dict(source), "The document")
        return Document(source)
    where = os.fspath(source)
    # A URL may hold a key.
    label = re.sub(r"(?<=//)[^/]*@|\?.*", "", where)
    try:
        data = None if os.path.exists(where) else fetch(where)
        if data is None:
            with open(os.path.expanduser(where), "rb") as file:
                data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {label}: {error.strerror or error}.") from None
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{label} is larger than {MAX_BYTES >> 20} MiB.")
    return Document(_parse(data, label), label, where if "://" in where else "")


def _parse(data: bytes, label: str) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        if label.endswith(".json") or data.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in (b"{", b"<", b""):
            raise ConfigError(f"{label} is not JSON: {error}.") from None
    try:
        import yaml
    except ImportError:
        raise ConfigError(f"{label} is not JSON. For YAML, install mcpgreen[formats].") from None

    class Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
        yaml_implicit_resolvers = {  # noqa: RUF012
            first: [each for each in resolvers if not each[0].endswith(_OLD_YAML_TAGS)]
            for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
        }

    truth = re.compile("(true|True|TRUE|false|False|FALSE)$")
    Loader.add_implicit_resolver("tag:yaml.org,2002:bool", truth, "tTfF")
    try:
        sizes.check_yaml(yaml.parse(data, Loader), len(data), label)
        return yaml.load(data, Loader)
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, OverflowError) as error:
        # All but the first come from a value that does not fit its tag, such as `!!bool 7`.
        reason = " ".join(str(error).split())
        raise ConfigError(f"{label} is neither JSON nor YAML: {reason:.300}") from None
    except (TypeError, RecursionError):
        raise ConfigError(f"{label} is YAML that cannot be read as JSON data.") from None
