"""The `Auth` interface: what gives a request its token, and is shown each 401 or 403.

`HttpPool` calls it. A fixed token and a user's function are here; OAuth is in `client/auth/`.
"""

from __future__ import annotations

import contextlib
import re
from collections import deque
from collections.abc import Iterator, Mapping
from time import monotonic
from typing import TYPE_CHECKING, Callable, NamedTuple, Union

from mcpgreen.errors import MCPError

if TYPE_CHECKING:
    from mcpgreen.net.target import HttpTarget

# Past this, the time that getting a token takes does count towards a timeout.
_LONGEST_PAUSE = 900.0
_SHORTEST_PAUSE = 0.05
_PAUSES_REMEMBERED = 64
# A scheme, or a parameter with its value in quotes or bare.
_CHALLENGE_ITEM = re.compile(r'([^\s,="]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?')


class Challenge(NamedTuple):
    """A 401 or 403, and the parameters of its Bearer challenge."""

    status: int
    parameters: Mapping[str, str]

    @classmethod
    def read(cls, status: int, header: str) -> Challenge:
        """Read a WWW-Authenticate header, which may hold other schemes too."""
        scheme = "bearer"
        parameters: dict[str, str] = {}
        for item in _CHALLENGE_ITEM.finditer(header[:8192]):
            name, quoted, bare = item.groups()
            if quoted is None and bare is None:
                scheme = name.lower()
            elif scheme == "bearer":
                value = bare if quoted is None else re.sub(r"\\(.)", r"\1", quoted)
                parameters.setdefault(name.lower(), value)
        return cls(status, parameters)

    @property
    def scopes(self) -> list[str]:
        """The scopes that the request needs."""
        return self.parameters.get("scope", "").split()

    @property
    def is_for_scopes(self) -> bool:
        """Whether the token is valid, but lacks a scope that the challenge names."""
        return self.parameters.get("error") == "insufficient_scope" and bool(self.scopes)


class Renewal(NamedTuple):
    """What `Auth.renew` is told of the request that needs a token."""

    # The server that the token is for.
    target: HttpTarget
    # The token in use, and the server's refusal of it. There is no refusal if it is only due.
    stale: str | None
    challenge: Challenge | None
    # False for work in the background, which must never prompt a person.
    may_prompt: bool
    # By `time.monotonic`.
    asked_at: float
    # False once the request has been given up.
    is_wanted: Callable[[], bool]


class Auth:
    """A fixed token, or none. Any thread may call any method, and only `renew` may wait."""

    # Whether `renew` should run in the thread that waits for the request, if there is one.
    runs_in_caller = False
    # Whether a refused request is made again even if `renew` gives the same token.
    repeats_with_same_token = False
    # Whether to renew a token just to end a session. A refresh that an exit cuts short is lost.
    renews_for_delete = False

    def __init__(self, token: str | None = None) -> None:
        self.first_token = token

    def is_due(self, token: str | None) -> bool:
        """Whether to renew a token before sending it."""
        return False

    def should_renew(self, challenge: Challenge, token: str | None, renewals: int) -> bool:
        """Whether to renew a refused token. The request has had `renewals` new ones already."""
        return False

    def renew(self, renewal: Renewal) -> str | None:
        """Return the token to send."""
        return self.first_token

    def is_same_user(self, old: str | None, new: str | None) -> bool:
        """Whether both tokens are one user's, so that cookies and cached data can be kept."""
        return False


AuthSource = Union[str, Callable[[], "str | None"], Auth, None]


class FunctionAuth(Auth):
    """Tokens from a user's function, which is called at first and after each 401."""

    repeats_with_same_token = renews_for_delete = True

    def __init__(self, function: Callable[[], str | None]) -> None:
        super().__init__()
        self._function = function

    def is_due(self, token: str | None) -> bool:
        return not token

    def should_renew(self, challenge: Challenge, token: str | None, renewals: int) -> bool:
        return challenge.status == 401 and not renewals

    def renew(self, renewal: Renewal) -> str | None:
        try:
            token = self._function()
        except MCPError:
            raise
        except Exception as error:
            raise OSError(f"its auth function raised {type(error).__name__}: {error}") from None
        # One that was read from a file often ends in a newline.
        return token.strip() if type(token) is str else token


def as_auth(given: AuthSource) -> Auth:
    """Make an Auth of what `auth=` was given. Raises TypeError."""
    if isinstance(given, Auth):
        return given
    if isinstance(given, type) or (given and not (isinstance(given, str) or callable(given))):
        raise TypeError("auth is a token, a function that gives one, or such a thing as OAuth().")
    return FunctionAuth(given) if callable(given) else Auth(given or None)


class _Pause:
    """One period of getting a token. Until it is over, its `end` is the latest that is allowed."""

    def __init__(self) -> None:
        self.start = monotonic()
        self.end = self.start + _LONGEST_PAUSE


class Pauses:
    """The periods that a client has spent getting tokens, which its timeouts do not count."""

    def __init__(self) -> None:
        self._recent: deque[_Pause] = deque(maxlen=_PAUSES_REMEMBERED)

    @contextlib.contextmanager
    def pause(self) -> Iterator[None]:
        """Record a `with` block as a pause."""
        pause = _Pause()
        self._recent.append(pause)
        try:
            yield
        finally:
            pause.end = min(pause.end, monotonic())
            if pause.end - pause.start < _SHORTEST_PAUSE:
                with contextlib.suppress(ValueError):
                    self._recent.remove(pause)

    def time_left(self, since: float, seconds: float) -> float:
        """Return how much remains of a timeout of `seconds` that began at `since`."""
        now = monotonic()
        left = since + seconds - now
        # Pauses may overlap, and no moment counts twice.
        counted_to = since
        for pause in sorted(self._recent.copy(), key=lambda each: each.start):
            left += max(min(pause.end, now) - max(pause.start, counted_to), 0)
            counted_to = max(counted_to, pause.end)
        # During a pause the time left does not shrink, so a tiny value would make callers spin.
        return max(left, _SHORTEST_PAUSE) if left > 0 and counted_to > now else left
