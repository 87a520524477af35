"""Fills in the variables in an entry's strings, in the syntax of its host."""

from __future__ import annotations

import os
import re
from functools import cached_property, partial
from typing import Callable

from mcpgreen.client.config.file import read_env_file, read_text
from mcpgreen.client.config.hosts import Host
from mcpgreen.client.config.inputs import Inputs
from mcpgreen.errors import ConfigError

# Gives a variable that the entry itself sets.
Lookup = Callable[[str], "str | None"]
_NAME = re.compile(r"env:.*|[^\W\d][\w.-]*")
# Such as config:python.path. A shell's ${name:0:3} and ${name:+word} do not match.
_EDITOR_NAME = re.compile(
    r"(?!env:)\w+:[A-Za-z].*|(extension|workspace|exec)Path|(local|container)WorkspaceFolder\w*"
    r"|file[A-Z]\w+|relativeFile\w*|lineNumber|selectedText"
)


class Variables:
    """Expands in one pass: a variable inside another's value is left as it is."""

    def __init__(
        self,
        host: Host,
        workspace: str,
        folder: str,
        inputs: Inputs,
        warn: Callable[[str], None],
    ) -> None:
        self._host = host
        self._workspace = workspace
        self._folder = folder
        self._inputs = inputs
        self._warn = warn
        self._editor_values = {
            "workspaceFolder": workspace,
            "workspaceRoot": workspace,
            "workspaceFolderBasename": os.path.basename(workspace),
            "userHome": os.path.expanduser("~"),
            "pathSeparator": os.sep,
            "/": os.sep,
        }

    def expand(self, text: str, where: str, own: Lookup) -> str:
        """Return `text` with its variables filled in. `where` is its key, for messages."""

        def fill(found: re.Match[str]) -> str:
            kind = str(found.lastgroup)
            if kind == "braces":
                return self._braces(found[kind], where, own)
            if kind == "file":
                return self._file(found[kind])
            value = self._getenv(found[kind])
            if value is None and (value := own(found[kind])) is None:
                # What follows a "$" may be the rest of a password.
                name = found[kind] if kind == "optional" else "a variable"
                fault = f"{where} uses {name}, which is not set"
                # Gemini leaves it in a command line, where it may be meant for a shell.
                is_emptied = self._host.empties_unset and where.startswith(("env.", "headers."))
                if is_emptied or kind == "optional":
                    raise ConfigError(f"{fault}. If it may be empty, set it to nothing")
                self._warn(fault)
                return found[0]
            return value

        return re.sub(syntax, fill, text) if (syntax := self._host.variables) else text

    def _braces(self, expression: str, where: str, own: Lookup) -> str:
        if expression.startswith("input:"):
            expand = partial(self.expand, where=where, own=lambda name: None)
            return self._inputs.value(expression.removeprefix("input:"), where, expand)
        name, has_default, default = expression.removeprefix("env:").partition(":-")
        if name.startswith("file:") and not has_default:
            return self._file(name.removeprefix("file:"))
        value = self._editor_values.get(name) or self._getenv(name)
        if has_default:
            return value or default
        if value is None and (value := own(name)) is None:
            written = f"${{{expression}}}"
            if _EDITOR_NAME.fullmatch(expression):
                raise ConfigError(
                    f"{where} uses {written}, an editor's variable that is not supported. "
                    "Write its value instead"
                )
            if _NAME.fullmatch(expression):
                raise ConfigError(f"{where} needs the variable {name}, which is not set")
            return written
        return value

    def _getenv(self, name: str) -> str | None:
        return self._from_env_file.get(name) if (value := getenv(name)) is None else value

    @cached_property
    def _from_env_file(self) -> dict[str, str]:
        paths = (os.path.join(self._workspace, name) for name in self._host.env_files)
        try:
            return next(map(read_env_file, filter(os.path.isfile, paths)), {})
        except ConfigError as error:
            raise ConfigError(f"the .env file cannot be used. {error}") from None

    def _file(self, path: str) -> str:
        return read_text(os.path.join(self._folder, os.path.expanduser(path))).strip()


def getenv(name: str) -> str | None:
    """Return an environment variable, whatever characters are in `name`."""
    try:
        return os.environ.get(name)
    except UnicodeError:
        return None
