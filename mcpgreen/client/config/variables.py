"""Fills in the variables in an entry's strings, such as `${HOME}`, in the syntax of its host.

One kind, VS Code's `${input:id}`, may have to be asked of the user. `Inputs` finds those.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any, Callable, Union

from mcpgreen.client.config.file import read_env_file, read_text
from mcpgreen.client.config.hosts import Dialect
from mcpgreen.client.terminal import in_terminal_foreground
from mcpgreen.errors import ConfigError
from mcpgreen.protocol.messages import value_at

InputSource = Union[Mapping[str, Any], Callable[[str], Any], None]
# Gives a variable that the entry itself sets.
Lookup = Callable[[str], "str | None"]
_NAME = re.compile(r"env:.*|[^\W\d][\w.-]*")
# Such as config:python.path. A shell's ${name:0:3} and ${name:+word} do not match.
_EDITOR_NAME = re.compile(
    r"(?!env:)\w+:[A-Za-z].*|(extension|workspace|exec)Path|(local|container)WorkspaceFolder\w*"
    r"|file[A-Z]\w+|relativeFile\w*|lineNumber|selectedText"
)


class Variables:
    """Expands one entry's variables, in one pass: a variable inside another's value is left.

    `folder` holds the config file, `workspace` is the folder that it belongs to, and `warn` is
    given each warning.
    """

    def __init__(
        self,
        dialect: Dialect,
        workspace: str,
        folder: str,
        inputs: Inputs,
        warn: Callable[[str], None],
    ) -> None:
        self._dialect = dialect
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
        """Return `text` with its variables filled in, or raise ConfigError.

        `where` is its key, for messages. `own` is asked for a variable that the environment lacks.
        """
        syntax = self._dialect.variables
        return re.sub(syntax, partial(self._replacement, where, own), text) if syntax else text

    def _replacement(self, where: str, own: Lookup, found: re.Match[str]) -> str:
        """Return the text for one variable. The name of the matching group is its syntax."""
        syntax = str(found.lastgroup)
        name = found[syntax]
        if syntax == "braces":
            return self._braces(name, where, own)
        if syntax == "file":
            return self._file(name)
        value = self._getenv(name, own)
        if value is not None:
            return value
        # What follows a "$" may be the rest of a password, so it is not shown.
        problem = f"{where} uses {name if syntax == 'env' else 'a variable'}, which is not set"
        # Gemini leaves it in a command line, where it may be meant for a shell.
        is_emptied = self._dialect.empties_unset and where.startswith(("env.", "headers."))
        if is_emptied or syntax == "env":
            raise ConfigError(f"{problem}. If it may be empty, set it to nothing")
        self._warn(problem)
        return found[0]

    def _braces(self, expression: str, where: str, own: Lookup) -> str:
        """Return the text for `${expression}`."""
        if expression.startswith("input:"):
            expand = partial(self.expand, where=where, own=lambda name: None)
            return self._inputs.value(expression.removeprefix("input:"), where, expand)
        name, has_default, default = expression.removeprefix("env:").partition(":-")
        if name.startswith("file:") and not has_default:
            return self._file(name.removeprefix("file:"))
        if name in self._editor_values:
            return self._editor_values[name] or default
        if has_default:
            return self._getenv(name, lambda name: None) or default
        value = self._getenv(name, own)
        if value is not None:
            return value
        written = f"${{{expression}}}"
        if _EDITOR_NAME.fullmatch(expression):
            raise ConfigError(
                f"{where} uses {written}, an editor's variable that is not supported. "
                "Write its value instead"
            )
        if _NAME.fullmatch(expression):
            raise ConfigError(f"{where} needs the variable {name}, which is not set")
        return written

    def _getenv(self, name: str, own: Lookup) -> str | None:
        """Look in the environment, then in the host's .env file, and then ask `own`."""
        if name in os.environ:
            return os.environ[name]
        return self._from_env_file[name] if name in self._from_env_file else own(name)

    @cached_property
    def _from_env_file(self) -> dict[str, str]:
        """The variables in the first of the host's .env files that exists."""
        paths = [os.path.join(self._workspace, name) for name in self._dialect.env_files]
        existing = list(filter(os.path.isfile, paths))
        return read_env_file(existing[0]) if existing else {}

    def _file(self, path: str) -> str:
        return read_text(os.path.join(self._folder, os.path.expanduser(path))).strip()


class Inputs:
    """The values of a config's inputs. Each is looked for once, however many servers use it.

    `given` is the `inputs=` of the ClientManager, and `declared` the config's lists of inputs.
    """

    def __init__(self, given: InputSource, declared: list[Any]) -> None:
        if not (given is None or isinstance(given, Mapping) or callable(given)):
            raise TypeError(f"inputs is a mapping or a function, not {type(given).__name__}.")
        self._given = given.get if isinstance(given, Mapping) else given
        items = [item for listed in declared if isinstance(listed, list) for item in listed]
        self._declared = {i["id"]: i for i in items if isinstance(value_at(i, ("id",)), str)}
        self._values: dict[str, str] = {}

    def value(self, name: str, where: str, expand: Callable[[str], str]) -> str:
        """Return an input from the program, the environment, the user or its default, in order.

        `expand` fills in the variables of a default. Raises ConfigError if there is no value.
        """
        if name not in self._values:
            variable = "MCPGREEN_INPUT_" + re.sub("[^A-Z0-9]", "_", name.upper())
            declared = self._declared.get(name, {})
            value = None if self._given is None else self._given(name)
            if value is None:
                value = os.environ.get(variable)
            if value is None and self._given is None and in_terminal_foreground():
                value = _ask(name, declared)
            if value is None:
                value = declared.get("default")
                if isinstance(value, str) and "${input:" not in value:
                    value = expand(value)
            if value is None:
                raise ConfigError(
                    f"{where} needs ${{input:{name}}}, which only an editor or a terminal can "
                    f"ask for. Pass inputs=, or set {variable}"
                )
            self._values[name] = str(value).lower() if isinstance(value, bool) else str(value)
        return self._values[name]


def _ask(name: str, declared: Mapping[str, Any]) -> str | None:
    """Prompt for an input in the terminal. Returns what was typed, or None for the default."""
    from getpass import getpass

    is_secret = declared.get("password")
    default = declared.get("default")
    options = declared.get("options") or ()
    choices = [str(each.get("value") if isinstance(each, Mapping) else each) for each in options]
    prompt = str(declared.get("description") or name)
    if choices:
        prompt += f" ({', '.join(choices)})"
    if default and not is_secret:
        prompt += f" [{default}]"
    prompt = "".join(each if each.isprintable() else " " for each in prompt) + ": "
    while True:
        try:
            typed = getpass(prompt) if is_secret else _read_line(prompt)
        except EOFError:
            return None
        if not typed and default is not None:
            return None
        if not choices or typed in choices:
            return typed


def _read_line(prompt: str) -> str:
    # `input` would write the prompt to stdout, which may be a pipe that expects a result.
    print(prompt, end="", file=sys.stderr, flush=True)
    return input().strip()
