"""Showing a server's words to a person, and asking that person its questions."""

from __future__ import annotations

import json
import sys
from typing import Any
from urllib.parse import urlsplit

from mcpgreen.cli.logs import say
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import object_at, required_in
from mcpgreen.protocol.questions import ElicitAnswer, ElicitRequest
from mcpgreen.protocol.text import replace_control_chars
from mcpgreen.runtime.waiting import Mutex
from mcpgreen.schema.arguments.coercion import coerce
from mcpgreen.schema.validation.validator import Validator, expectation

_BAR_WIDTH = 24
_YES_OR_NO = {"y": True, "yes": True, "n": False, "no": False}


def show(text: str) -> None:
    """Print a server's text: exactly to a pipe, and made harmless to a terminal."""
    text = (
        replace_control_chars(text)
        if sys.stdout.isatty()
        else text.encode("utf-8", "replace").decode()
    )
    print(text, end="" if text.endswith("\n") else "\n")


def show_json(data: Any) -> None:
    """Print for a script."""
    print(json.dumps(data, indent=2))


class Terminal:
    """Progress and questions, on stderr so that stdout holds only the result."""

    def __init__(self) -> None:
        self._mutex = Mutex()
        self._has_bar = False

    def callbacks(self) -> Json:
        """Return the client options that let a server ask, if there is anyone to answer."""
        if not sys.stdin.isatty():
            return {}
        return {"on_elicit": self._ask_form, "on_elicit_url": self._ask_url}

    def show_progress(self, done: float, total: float | None, message: str | None) -> None:
        """Draw the bar."""
        if not sys.stderr.isatty():
            return
        bar = f"{done:g}"
        if total:
            share = min(max(done / total, 0), 1)
            bar = f"[{'#' * round(share * _BAR_WIDTH):{_BAR_WIDTH}}] {share:4.0%}"
        note = " ".join(replace_control_chars(message or "").split())
        with self._mutex:
            self._has_bar = True
            print(f"\r\x1b[K{bar} {note:.45}", end="", file=sys.stderr, flush=True)

    def clear_progress(self) -> None:
        """Erase the bar."""
        if self._has_bar:
            self._has_bar = False
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def _ask_form(self, request: ElicitRequest) -> ElicitAnswer:
        with self._mutex:
            self._introduce(request)
            required = required_in(request.schema)
            try:
                content = {n: _ask_field(n, f, n in required) for n, f in request.fields.items()}
                agreed = _confirm("Send this answer?" if content else "Accept?", bool(content))
            except EOFError:
                return ElicitAnswer.cancel()
            except Exception as error:
                # A peer's schema may be wrong in any way.
                say(f"Its form cannot be filled in ({type(error).__name__}).")
                return ElicitAnswer.cancel()
        return ElicitAnswer.accept(content) if agreed else ElicitAnswer.decline()

    def _ask_url(self, request: ElicitRequest) -> ElicitAnswer:
        with self._mutex:
            self._introduce(request)
            try:
                url = urlsplit(request.url)
                scheme, host = url.scheme, (url.hostname or "none").encode("idna").decode()
            except ValueError:
                scheme, host = "", "none"
            say(f"  URL:  {request.url.encode('unicode_escape').decode()}\n  Host: {host}")
            if scheme not in ("http", "https"):
                say("That is not a web address, so it will not be opened.")
                return ElicitAnswer.decline()
            try:
                if not _confirm("Open it in your browser?", False):
                    return ElicitAnswer.decline()
                import webbrowser

                if not webbrowser.open(request.url):
                    say("No browser was found. Open the URL yourself.")
                _read("Press Enter when you have finished there. ")
            except EOFError:
                return ElicitAnswer.cancel()
        return ElicitAnswer.accept()

    def _introduce(self, request: ElicitRequest) -> None:
        self.clear_progress()
        say(f"{request.server} asks: {request.message}")


def _read(prompt: str) -> str:
    print(replace_control_chars(prompt), end="", file=sys.stderr, flush=True)
    # Unbuffered, because a thread left holding stdin's buffer would stop Python from exiting.
    with open(0, "rb", buffering=0, closefd=False) as keyboard:
        line = keyboard.readline(65_536)
    if not line:
        raise EOFError
    return line.decode("utf-8", "replace").strip()


def _confirm(question: str, default: bool) -> bool:
    while True:
        typed = _read(f"{question} [{'Y/n' if default else 'y/N'}] ").lower()
        if not typed or typed in _YES_OR_NO:
            return _YES_OR_NO.get(typed, default)


def _ask_field(name: str, field: Json, required: bool) -> Any:
    is_multiple = field.get("type") == "array"
    options = object_at(field, "items") if is_multiple else field
    titled = options.get("oneOf") or options.get("anyOf") or ()
    choices = options.get("enum") or [option.get("const") for option in titled]
    hint = "y/n" if field.get("type") == "boolean" else expectation(field)
    if choices:
        hint = ("any of " if is_multiple else "one of ") + ", ".join(map(str, choices))
    if field.get("description"):
        say(f"  {field['description']}")
    default = f" [{field['default']}]" if "default" in field else ""
    schema = {"type": "object", "properties": {name: field}}
    while True:
        value: Any = _read(f"  {field.get('title') or name} ({hint}){default}: ")
        if not value and (default or not required):
            return None
        if is_multiple:
            value = [part.strip() for part in value.split(",") if part.strip()]
        elif field.get("type") == "boolean":
            value = _YES_OR_NO.get(value.lower(), value)
        value = coerce(value, field, field)
        problem = Validator(schema, formats=True).problems({name: value}, "field")
        if value != "" and not problem:
            return value
        say(f"  {problem or 'This field is required.'}")
