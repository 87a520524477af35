"""The files that a local document refers to, which must be in its own folder or below."""

from __future__ import annotations

import os
from typing import Any
from urllib.parse import unquote

from mcpgreen.errors import ConfigError, MissingExtra
from mcpgreen.expose.openapi.document import Document, Unusable, check_repetition, to_json_bytes
from mcpgreen.expose.openapi.parsing import MAX_DOCUMENT_BYTES, YAML_SUFFIXES, parse
from mcpgreen.protocol.codec import decode
from mcpgreen.runtime.diagnostics import report

MAX_FILES = 20_000
_MAX_FAILURES_REPORTED = 20
# A description may be a file of its own.
_TEXT_SUFFIX = ".md"
_SUFFIXES = (".json", *YAML_SUFFIXES, _TEXT_SUFFIX)


class DocumentFiles:
    """Reads each file once. A file's name is its real path from the folder of the one at `path`."""

    def __init__(self, document: Document, path: str) -> None:
        self._document = document
        self._folder, self.root_name = os.path.split(os.path.realpath(path))
        # By name, what each file holds, or why it cannot be read.
        self._contents: dict[str, Any] = {self.root_name: document.root}
        self._problems: dict[str, str] = {}
        # By the folder of a file and an address in it, the name that the address means.
        self._names: dict[tuple[str, str], str] = {}
        self._bytes_read = document.size

    def name_of(self, address: str, referrer: str) -> str:
        """Return the name of the file that the file `referrer` calls `address`. Raises Unusable."""
        key = os.path.dirname(referrer), address
        if key not in self._names:
            try:
                path = os.path.realpath(os.path.join(self._folder, key[0], unquote(address)))
                self._names[key] = os.path.relpath(path, self._folder)
            except (OSError, ValueError, RecursionError):
                raise Unusable("which is not the name of a file") from None
        return self._names[key]

    def content_of(self, name: str) -> Any:
        """Return what a file holds. Raises Unusable, or ConfigError past a limit of them all."""
        if name not in self._contents and name not in self._problems:
            if len(self._contents) + len(self._problems) > MAX_FILES:
                raise ConfigError(f"{self._document.label} refers to over {MAX_FILES:,} files.")
            try:
                self._contents[name] = self._load(name)
            except Unusable as reason:
                self._problems[name] = str(reason)
                if len(self._problems) <= _MAX_FAILURES_REPORTED:
                    report(f"Skipped the file {name:.200}, {reason}.")
        if name in self._problems:
            raise Unusable(self._problems[name])
        return self._contents[name]

    def _load(self, name: str) -> Any:
        data = self._read(name)
        document = self._document
        try:
            is_text = name.lower().endswith(_TEXT_SUFFIX)
            value = data.decode("utf-8-sig", "replace") if is_text else parse(data, name)
            as_json = to_json_bytes(value, name)
        except MissingExtra:
            raise
        except ConfigError as error:
            raise Unusable(f"which cannot be read: {str(error).removesuffix('.')}") from None
        # Each file's aliases may be within the limit, and all of them together not.
        document.size += len(as_json)
        repeated = document.size - self._bytes_read
        check_repetition(repeated, self._bytes_read, document.label, "aliases")
        return decode(as_json)

    def _read(self, name: str) -> bytes:
        """Return a file's bytes, if the document may have them: a model will see what it uses."""
        parts = name.split(os.sep)
        if parts[0] == os.pardir:
            raise Unusable("which is outside the document's folder")
        if any(part.startswith(".") for part in parts):
            raise Unusable("which is hidden")
        if not name.lower().endswith(_SUFFIXES):
            raise Unusable(f"whose name ends in none of {', '.join(_SUFFIXES)}")
        path = os.path.join(self._folder, name)
        # To open a pipe would wait for good.
        if not os.path.isfile(path):
            raise Unusable("which is not there")
        try:
            self._bytes_read += os.path.getsize(path)
            if self._bytes_read > MAX_DOCUMENT_BYTES:
                limit = f"{MAX_DOCUMENT_BYTES >> 20} MiB"
                raise ConfigError(f"{self._document.label} and its files are larger than {limit}.")
            with open(path, "rb") as file:
                return file.read()
        except OSError as error:
            raise Unusable(f"which cannot be read: {error.strerror}") from None
