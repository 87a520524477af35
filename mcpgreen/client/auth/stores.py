"""Where tokens are kept: one JSON document, in a file or in an object of the user's.

docs/signing-in.md describes the document. Whoever changes it holds a lock from before reading it
until after saving it, so that a refresh token is used once.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import tempfile
from collections.abc import Iterator
from time import monotonic
from typing import Any

from mcpgreen.errors import ConfigError
from mcpgreen.protocol.codec import Json, decode_object, encode
from mcpgreen.runtime import fork
from mcpgreen.runtime.waiting import Event, Mutex

VERSION = 1
PATH_VARIABLE = "MCPGREEN_TOKENS"
# Where the document lies in a mapping, such as a session.
MAPPING_KEY = "mcpgreen.tokens"
_MAX_BYTES = 16 << 20
_LOCK_SECONDS = 60.0
_LOCK_POLL_SECONDS = 0.02

_NUMBER = (int, float)
_GRANT: dict[str, Any] = {
    **dict.fromkeys(("issuer", "resource", "token_endpoint", "auth_method"), str),
    "scopes": list,
}
# What each record of each section must have, and what any record may.
_REQUIRED = {
    "grants": {**_GRANT, "signed_in_at": _NUMBER},
    "pending": {
        **_GRANT,
        **dict.fromkeys(("server", "url", "code_verifier", "redirect_uri"), str),
        "valid_until": _NUMBER,
    },
}
_OPTIONAL: dict[str, Any] = {
    **dict.fromkeys(("access_token", "refresh_token", "client_id", "client_secret"), str),
    **dict.fromkeys(("revocation_endpoint", "redirect_uri", "ca_file"), str),
    **dict.fromkeys(("issued_at", "expires_at"), _NUMBER),
}

# For stores that bring no lock. Two objects may be copies of one store, such as a session, so the
# mutex is chosen by the text that they hold.
_mutexes = [Mutex(unlocks_in_child=True) for _ in range(64)]


class TokenStore:
    """Reads and changes the document. Its methods block, and may raise ConfigError.

    `given` is the user's `store=`: a path, a mapping, or an object with `load` and `save`.
    """

    def __init__(self, given: Any) -> None:
        if isinstance(given, (str, os.PathLike)):
            given = _InFile(os.path.abspath(os.path.expanduser(os.fsdecode(given))))
        elif hasattr(given, "get") and hasattr(given, "__setitem__"):
            # This comes first because Django's session also has `load` and `save`.
            if _is_cookie_session(given):
                raise ValueError(
                    "This session is a cookie, so the browser could read the tokens. Use a "
                    "server-side session, or a store of your own."
                )
            given = _InMapping(given)
        elif not (hasattr(given, "load") and hasattr(given, "save")):
            raise TypeError("store is a path, a mapping, or an object with load and save.")
        self._backend = given
        self.is_file = isinstance(given, _InFile)

    def read(self) -> Json:
        """Return the document as it is now."""
        return self._parse(self._backend.load())

    @contextlib.contextmanager
    def editing(self) -> Iterator[Json]:
        """Give the document under the lock, and save it if the block has changed it.

        The block's exception is held back until the lock is let go, since that may be a
        transaction, which must not be rolled back.
        """
        failure = None
        with self._locked() as text:
            document = self._parse(text)
            before = encode(document)
            try:
                yield document
            except BaseException as error:
                failure = error
            if encode(document) != before:
                self._backend.save(encode(document).decode())
        if failure is not None:
            raise failure

    def discard_if_damaged(self) -> bool:
        """Start an empty document in place of one that cannot be read. Returns whether it did."""
        with self._locked() as text:
            try:
                self._parse(text)
            except _DamagedStore:
                self._backend.save(encode(self._parse(None)).decode())
                return True
        return False

    @contextlib.contextmanager
    def _locked(self) -> Iterator[str | bytes | None]:
        """Hold the store's own lock, or else one of `_mutexes`, and give the document's text."""
        if hasattr(self._backend, "lock"):
            with self._backend.lock():
                yield self._backend.load()
            return
        text = self._backend.load()
        while True:
            with _mutexes[hash(text or "") % len(_mutexes)]:
                # If the text has changed meanwhile, this is the wrong mutex.
                seen, text = text, self._backend.load()
                if text == seen:
                    yield text
                    return

    def _parse(self, text: str | bytes | None) -> Json:
        """Parse and check the document. No text gives an empty one."""
        name = self._backend.path if self.is_file else "The token store"
        if not text:
            return {"version": VERSION, "grants": {}, "pending": {}}
        data = text.encode("utf-8", "surrogatepass") if isinstance(text, str) else text
        document = decode_object(data) or {}
        version = document.get("version")
        if type(version) is int and version > VERSION:
            raise ConfigError(f"{name} is from a later mcpgreen (format {version}). Upgrade.")
        if version != VERSION or not all(_is_valid_section(document.get(s), s) for s in _REQUIRED):
            remedy = "Remove it, or run `mcpgreen logout --all`" if self.is_file else "Empty it"
            raise _DamagedStore(
                f"{name} is damaged, and has been left as it is. {remedy}, and sign in again."
            )
        return document


class _DamagedStore(ConfigError):
    """The store holds something that no release of mcpgreen has written."""


def default_path() -> str:
    """Return the file that `mcpgreen login` and `OAuth()` use."""
    folder = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    return os.environ.get(PATH_VARIABLE) or os.path.join(folder, "mcpgreen", "tokens.json")


def _is_cookie_session(session: Any) -> bool:
    """Recognise the cookie sessions of Django, Flask, Pyramid and Beaker, and their subclasses."""
    # `__class__` sees through a framework's proxy, but for that of Werkzeug 1.
    session = getattr(session, "_get_current_object", lambda: session)()
    return any(
        kind.__module__.endswith(".signed_cookies") or kind.__name__.endswith("CookieSession")
        for kind in session.__class__.__mro__
    )


def _is_valid_section(section: Any, name: str) -> bool:
    """Whether each record of the named section has the fields that it must, of the right types."""
    return type(section) is dict and all(
        type(record) is dict
        and all(isinstance(record.get(key), kind) for key, kind in _REQUIRED[name].items())
        and all(isinstance(record[key], kind) for key, kind in _OPTIONAL.items() if key in record)
        and all(type(scope) is str for scope in record["scopes"])
        # The error of a header that cannot be sent would quote it.
        and record.get("access_token", "").isascii()
        and record.get("access_token", "").isprintable()
        for record in section.values()
    )


class _InMapping:
    """Keeps the document under one key of a mapping, such as a session."""

    def __init__(self, mapping: Any) -> None:
        self._mapping = mapping

    def load(self) -> Any:
        return self._mapping.get(MAPPING_KEY)

    def save(self, text: str) -> None:
        self._mapping[MAPPING_KEY] = text


class InMemory(_InMapping):
    """The store of a program that has been given none."""

    def __init__(self) -> None:
        super().__init__({})
        self._mutex = Mutex(unlocks_in_child=True)

    def lock(self) -> Mutex:
        """Return the store's own lock, so that no other store ever waits for this one."""
        return self._mutex


class _InFile:
    """A file that only its owner can read, and that is always whole."""

    def __init__(self, path: str) -> None:
        self.path = path

    def load(self) -> bytes | None:
        absent = contextlib.suppress(FileNotFoundError)
        with self._as_config_error("read"), absent, open(self.path, "rb") as file:
            return file.read(_MAX_BYTES)
        return None

    def save(self, text: str) -> None:
        # Through a link, so that the link stays.
        folder, name = os.path.split(os.path.realpath(self.path))
        with self._as_config_error("written"):
            descriptor, temporary = tempfile.mkstemp(prefix=f".{name}.", dir=folder)
            try:
                with open(descriptor, "w", encoding="utf-8") as file:
                    file.write(text + "\n")
                    file.flush()
                    os.fsync(descriptor)
                os.replace(temporary, os.path.join(folder, name))
            finally:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(temporary)

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Lock a file beside this one, since `save` replaces this one."""
        generation = fork.generation
        path = os.path.realpath(self.path)
        with self._as_config_error("written"):
            os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
            descriptor = os.open(f"{path}.lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            with self._as_config_error("locked"):
                _wait_for_lock(descriptor)
            yield
        finally:
            # Closing alone would not unlock it, if a child forked meanwhile has the descriptor.
            with contextlib.suppress(OSError):
                if generation == fork.generation:
                    fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)

    @contextlib.contextmanager
    def _as_config_error(self, verb: str) -> Iterator[None]:
        """Turn an OSError into a ConfigError, which says that the file cannot be `verb`."""
        try:
            yield
        except OSError as error:
            raise ConfigError(f"{self.path} cannot be {verb}: {error.strerror}.") from None


def _wait_for_lock(descriptor: int) -> None:
    """Poll for a file's lock. Blocking would stop every greenlet, the holder perhaps among them."""
    deadline = monotonic() + _LOCK_SECONDS
    while monotonic() <= deadline:
        with contextlib.suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        Event().wait(_LOCK_POLL_SECONDS)
    raise OSError(0, f"another program has held it for {_LOCK_SECONDS:g} s")
