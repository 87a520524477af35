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
from mcpgreen.protocol.codec import Json, decode, encode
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
_mutexes = [Mutex() for _ in range(64)]
for _mutex in _mutexes:
    fork.release_in_child(_mutex)


class Store:
    """Reads and changes the document. Its methods block, and may raise ConfigError."""

    def __init__(self, given: Any) -> None:
        if isinstance(given, (str, os.PathLike)):
            given = _File(os.path.abspath(os.path.expanduser(os.fsdecode(given))))
        elif hasattr(given, "get") and hasattr(given, "__setitem__"):
            # This comes first because Django's session also has `load` and `save`.
            if _is_a_cookie(given):
                raise ValueError(
                    "This session is a cookie, so the browser could read the tokens. Use a "
                    "server-side session, or a store of your own."
                )
            given = _InMapping(given)
        elif not (hasattr(given, "load") and hasattr(given, "save")):
            raise TypeError("store is a path, a mapping, or an object with load and save.")
        self._place = given
        self.is_a_file = isinstance(given, _File)

    def read(self) -> Json:
        """Return the document as it is now."""
        return self._parsed(self._place.load())

    @contextlib.contextmanager
    def changing(self) -> Iterator[Json]:
        """Give the document under the lock, and save it if the block has changed it.

        The block's exception is held back until the lock is let go, since that may be a
        transaction, which must not be rolled back.
        """
        failure = None
        with self._locked() as text:
            document = self._parsed(text)
            before = encode(document)
            try:
                yield document
            except BaseException as error:
                failure = error
            if (after := encode(document)) != before:
                self._place.save(after.decode())
        if failure is not None:
            raise failure

    def discard_if_damaged(self) -> bool:
        """Start an empty document in place of one that cannot be read. Returns whether it did."""
        with self._locked() as text:
            try:
                self._parsed(text)
            except _Damaged:
                self._place.save(encode(self._parsed(None)).decode())
                return True
        return False

    @contextlib.contextmanager
    def _locked(self) -> Iterator[Any]:
        place = self._place
        if hasattr(place, "lock"):
            with place.lock():
                yield place.load()
            return
        text = place.load()
        while True:
            with _mutexes[hash(text or "") % len(_mutexes)]:
                seen, text = text, place.load()
                if text == seen:
                    yield text
                    return

    def _parsed(self, text: str | bytes | None) -> Json:
        name = self._place.path if self.is_a_file else "The token store"
        if not text:
            return {"version": VERSION, "grants": {}, "pending": {}}
        try:
            document = decode(text.encode() if isinstance(text, str) else text)
        except (TypeError, ValueError):
            document = None
        version = document.get("version") if type(document) is dict else None
        if type(version) is int and version > VERSION:
            raise ConfigError(f"{name} is from a later mcpgreen (format {version}). Upgrade.")
        if version != VERSION or not all(_is_sound(document.get(s), s) for s in _REQUIRED):
            remedy = "Remove it, or run `mcpgreen logout --all`" if self.is_a_file else "Empty it"
            raise _Damaged(
                f"{name} is damaged, and has been left as it is. {remedy}, and sign in again."
            )
        return document  # type: ignore[no-any-return]


class _Damaged(ConfigError):
    pass


def default_path() -> str:
    """Return the file that `mcpgreen login` and `OAuth()` use."""
    folder = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    return os.environ.get(PATH_VARIABLE) or os.path.join(folder, "mcpgreen", "tokens.json")


def _is_a_cookie(session: Any) -> bool:
    """Recognise the cookie sessions of Django, Flask, Pyramid and Beaker, and their subclasses."""
    # `__class__` sees through a framework's proxy.
    return any(
        kind.__module__.endswith(".signed_cookies") or kind.__name__.endswith("CookieSession")
        for kind in session.__class__.__mro__
    )


def _is_sound(section: Any, name: str) -> bool:
    return type(section) is dict and all(
        type(record) is dict
        and all(isinstance(record.get(key), kind) for key, kind in _REQUIRED[name].items())
        and all(isinstance(record[key], kind) for key, kind in _OPTIONAL.items() if key in record)
        and all(type(scope) is str for scope in record["scopes"])
        # The error of a header that cannot be sent would quote it.
        and (token := record.get("access_token", "")).isascii()
        and token.isprintable()
        for record in section.values()
    )


class _InMapping:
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
        self._mutex = Mutex()
        fork.release_in_child(self._mutex)

    def lock(self) -> Mutex:
        """Return what is held while it is changed."""
        return self._mutex


class _File:
    """A file that only its owner can read, and that is always whole."""

    def __init__(self, path: str) -> None:
        self.path = path

    def load(self) -> bytes | None:
        absent = contextlib.suppress(FileNotFoundError)
        with self._explaining("read"), absent, open(self.path, "rb") as file:
            return file.read(_MAX_BYTES)
        return None

    def save(self, text: str) -> None:
        # Through a link, so that the link stays.
        folder, name = os.path.split(os.path.realpath(self.path))
        with self._explaining("written"):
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
        generation = fork.generation
        path, deadline = os.path.realpath(self.path), monotonic() + _LOCK_SECONDS
        with self._explaining("written"):
            os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
            descriptor = os.open(f"{path}.lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            with self._explaining("locked"):
                # A blocking lock would stop every greenlet, the holder perhaps among them.
                while not _take_lock(descriptor):
                    if monotonic() > deadline:
                        raise OSError(0, f"another program has held it for {_LOCK_SECONDS:g} s")
                    Event().wait(_LOCK_POLL_SECONDS)
            yield
        finally:
            # Closing alone would not unlock it, if a child forked meanwhile has the descriptor.
            with contextlib.suppress(OSError):
                if generation == fork.generation:
                    fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)

    @contextlib.contextmanager
    def _explaining(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ConfigError(f"{self.path} cannot be {verb}: {error.strerror}.") from None


def _take_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
