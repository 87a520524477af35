"""The interactive side of `call` and `read`: a progress bar, and a server's questions."""

from __future__ import annotations

import sys
from typing import Any
from urllib.parse import urlsplit

from mcpgreen.cli.subcommands.output import show_on_stderr
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import object_at, required_in
from mcpgreen.protocol.questions import ElicitAnswer, ElicitRequest
from mcpgreen.protocol.text import replace_control_chars
from mcpgreen.runtime.waiting import Mutex
from mcpgreen.schema.arguments.coercion import coerce
from mcpgreen.schema.validation.validator import Validator, expectation

_BAR_WIDTH = 24
_YES_OR_NO = {"y": True, "yes": True, "n": False, "no": False}


class Terminal:
    """Shows progress and asks questions, on stderr so that stdout holds only the result."""

    def __init__(self) -> None:
        # Held during a question, so that neither the bar nor another question is drawn over it.
        self._mutex = Mutex()
        self._has_bar = False

    def client_options(self) -> dict[str, Any]:
        """Return the options that let a server ask questions, if there is anyone to answer."""
        if not sys.stdin.isatty():
            return {}
        return {"on_elicit": self._ask_form, "on_elicit_url": self._ask_url}

    def show_progress(self, done: float, total: float | None, message: str | None) -> None:
        """Draw the progress bar, or just the count if there is no total."""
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
        """Erase the progress bar, if one is showing."""
        if self._has_bar:
            self._has_bar = False
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def _ask_form(self, request: ElicitRequest) -> ElicitAnswer:
        with self._mutex:
            self._show_question(request)
            required = required_in(request.schema)
            try:
                content = {
                    name: _ask_field(name, field, name in required)
                    for name, field in request.fields.items()
                }
                agreed = _confirm("Send this answer?" if content else "Accept?", bool(content))
            except EOFError:
                return ElicitAnswer.cancel()
            except Exception as error:
                # A peer's schema may be wrong in any way.
                show_on_stderr(f"Its form cannot be filled in ({type(error).__name__}).")
                return ElicitAnswer.cancel()
        return ElicitAnswer.accept(content) if agreed else ElicitAnswer.decline()

    def _ask_url(self, request: ElicitRequest) -> ElicitAnswer:
        with self._mutex:
            self._show_question(request)
            # Both are shown in ASCII, so that look-alike letters cannot disguise them.
            try:
                parts = urlsplit(request.url)
                host = (parts.hostname or "none").encode("idna").decode()
                is_web_address = parts.scheme in ("http", "https")
            except ValueError:
                host = "none"
                is_web_address = False
            url = request.url.encode("unicode_escape").decode()
            show_on_stderr(f"  URL:  {url}\n  Host: {host}")
            if not is_web_address:
                show_on_stderr("That is not a web address, so it will not be opened.")
                return ElicitAnswer.decline()
            try:
                if not _confirm("Open it in your browser?", default=False):
                    return ElicitAnswer.decline()
                import webbrowser

                if not webbrowser.open(request.url):
                    show_on_stderr("No browser was found. Open the URL yourself.")
                _read("Press Enter when you have finished there. ")
            except EOFError:
                return ElicitAnswer.cancel()
        return ElicitAnswer.accept()

    def _show_question(self, request: ElicitRequest) -> None:
        self.clear_progress()
        show_on_stderr(f"{request.server} asks: {request.message}")


def _read(prompt: str) -> str:
    """Show a prompt, and return the line that the user types. Raises EOFError."""
    print(replace_control_chars(prompt), end="", file=sys.stderr, flush=True)
    # Unbuffered, because a thread left holding stdin's buffer would stop Python from exiting.
    with open(0, "rb", buffering=0, closefd=False) as keyboard:
        line = keyboard.readline(65_536)
    if not line:
        raise EOFError
    return line.decode("utf-8", "replace").strip()


def _confirm(question: str, default: bool) -> bool:
    """Ask until the user types yes, no, or nothing for the default."""
    while True:
        typed = _read(f"{question} [{'Y/n' if default else 'y/N'}] ").lower()
        if not typed or typed in _YES_OR_NO:
            return _YES_OR_NO.get(typed, default)


def _ask_field(name: str, field: Json, is_required: bool) -> Any:
    """Ask for one field of a form until it is valid. Returns None if it is left out."""
    hint = _field_hint(field)
    if field.get("description"):
        show_on_stderr(f"  {field['description']}")
    default = f" [{field['default']}]" if "default" in field else ""
    schema = {"type": "object", "properties": {name: field}}
    while True:
        value: Any = _read(f"  {field.get('title') or name} ({hint}){default}: ")
        if not value and (default or not is_required):
            return None
        if field.get("type") == "array":
            value = [part.strip() for part in value.split(",") if part.strip()]
        elif field.get("type") == "boolean":
            value = _YES_OR_NO.get(value.lower(), value)
        value = coerce(value, field, field)
        problem = Validator(schema, formats=True).problems({name: value}, "field")
        if value != "" and not problem:
            return value
        show_on_stderr(f"  {problem or 'This field is required.'}")


def _field_hint(field: Json) -> str:
    """Say what may be typed for a field, such as "one of soup, pie"."""
    is_multiple = field.get("type") == "array"
    item = object_at(field, "items") if is_multiple else field
    titled = item.get("oneOf") or item.get("anyOf") or ()
    choices = item.get("enum") or [option.get("const") for option in titled]
    if choices:
        return ("any of " if is_multiple else "one of ") + ", ".join(map(str, choices))
    return "y/n" if field.get("type") == "boolean" else expectation(field)
