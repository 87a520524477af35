"""One worker process, as its server sees it.

Four pipes join them. Commands go down one and messages come up another. The third carries the
numbers of cancelled calls, so that the worker can look for those without reading a reply that
another of its threads waits for. Nothing is written to the fourth: it closes when the server dies.
A socket hands over a further pipe for each call whose output is captured.

Make a Worker in a greenlet of the hub. After that, any thread may use it, but one at a time.
"""

from __future__ import annotations

import _socket
import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections import deque
from functools import partial
from typing import Any, Callable

from mcpgreen.rpc.pipes import FrameWriter, PipeReader
from mcpgreen.rpc.process import ProcessGroup, close_all, open_pipes
from mcpgreen.runtime import fork, native
from mcpgreen.runtime.waiting import Event
from mcpgreen.server.core.service import Service
from mcpgreen.workers.framing import Message, Unpacker, pack

# Past this, the pipe holds the worker back.
_MAX_UNREAD_MESSAGES = 256
_LAST_MESSAGES = ("loaded", "result", "error")
# While our code loads, the interpreter's own path comes before the server's, where a file of the
# user's may be named like a standard module.
_START = (
    "import sys; sys.path[:] = [*filter(None, sys.path), *sys.argv[6:]];"
    "from mcpgreen.workers.child.main import main; main()"
)


class Worker:
    """`on_exit(worker)` is called on the hub, when it and its process group are gone."""

    def __init__(self, service: Service, on_exit: Callable[[Worker], None]) -> None:
        self.exited = Event()
        # Nudged at each message, and at the exit.
        self.news = Event()
        # Set when the command in hand has ended, one way or another.
        self.finished = Event()
        # The number that each tool goes by there.
        self.tools: dict[Any, int] = {}
        # The tool that it has been told to load, until it has answered.
        self.loading: Any = None
        self.loading_since = 0.0
        # The key of the caller whose call it ran last.
        self.caller: str | None = None
        self.commands = self._last_cancelled = 0
        self._service = service
        self._reactor = reactor = service.reactor
        self._on_exit = on_exit
        self._inbox: deque[Message] = deque()
        self._unpacker = Unpacker()
        self._is_paused = self._has_spoken = self._left_unread = self._came_late = False
        commands, messages, cancellations, lifeline = open_pipes(4)
        try:
            self._socket, their_socket = _socket.socketpair()
        except OSError:
            close_all([*commands, *messages, *cancellations, *lifeline])
            raise
        theirs = [commands[0], messages[1], cancellations[0], lifeline[0], their_socket.detach()]
        self._kept = [commands[1], messages[0], cancellations[1], lifeline[1]]
        # Starting it yields, and another call may fork meanwhile.
        fork.release_in_child(self)
        argv = [*_interpreter(), "-c", _START, *map(str, theirs), *map(str, sys.path)]
        try:
            self._group = ProcessGroup(argv, stdin=subprocess.DEVNULL, stdout=2, pass_fds=theirs)
        except BaseException:
            close_all(theirs)
            self.after_fork()
            raise
        close_all(theirs[1:])
        # The reading end is kept, to see what a dead worker left unread.
        self._kept = [commands[0], lifeline[1]]
        for fd in (commands[1], cancellations[1]):
            os.set_blocking(fd, False)
        self._commands = FrameWriter(reactor, commands[1], self.kill)
        self._cancellations = FrameWriter(reactor, cancellations[1], self.kill)
        self._reader = PipeReader(reactor, messages[0], self._on_data)
        self._group.on_exit(self._clean_up)
        self.reply(("start", list(map(str, sys.path)), list(sys.argv)))

    @property
    def cause_of_death(self) -> str:
        """How it ended, as the rest of a sentence that begins "The worker process"."""
        code = self._group.exit_code
        if code is None or code >= 0:
            return "exited" if code is None else f"exited with code {code}"
        with contextlib.suppress(ValueError):
            return f"was killed by {signal.Signals(-code).name} (signal {-code})"
        return f"was killed by signal {-code}"

    @property
    def missed_command(self) -> bool:
        """After its exit: whether it never read the last command."""
        return self._left_unread or self._came_late

    def command(self, message: Message) -> None:
        """Give it something to do, which it will answer."""
        frame = pack(message)
        self.commands += 1
        self._has_spoken = False
        self.finished.clear()
        self._commands.send(frame)
        self._came_late = self._commands.closed and not self._has_spoken

    def reply(self, message: Message) -> None:
        """Send something that needs no answer."""
        self._commands.send(pack(message))

    def send_pipe(self) -> int:
        """Hand it the writing end of a new pipe, and return the reading end."""
        ((ours, theirs),) = open_pipes(1)
        # If it has died, the command that follows will show that.
        with contextlib.suppress(OSError):
            socket.send_fds(self._socket, [b"p"], [theirs])  # type: ignore[arg-type]
        native.close(theirs)
        return ours

    def cancel(self) -> None:
        """Cancel the command in hand."""
        if self._last_cancelled != self.commands:
            self._last_cancelled = self.commands
            self._cancellations.send(b"%d" % self.commands)

    def has_news(self) -> bool:
        """Whether there is a message to take, or never will be."""
        return bool(self._inbox) or self.exited.is_set

    def take(self) -> Message | None:
        """Return its next message, if one has come."""
        if self._inbox:
            return self._inbox.popleft()
        if self._is_paused:
            self._is_paused = False
            self._reactor.on_thread(self._reader.resume)
        return None

    def dismiss(self) -> None:
        """Have it clean up and exit."""
        self._reactor.on_thread(self._commands.close)

    def kill(self) -> None:
        """Kill it, and whatever it started."""
        if self._kept:
            self._group.kill()

    def after_fork(self) -> None:
        """Close the child's copies, or the worker would outlive the server."""
        kept, self._kept = self._kept, []
        close_all(kept)
        self._socket.close()

    def _on_data(self, data: bytes) -> None:
        if not data:
            return
        self._has_spoken = True
        for message in self._unpacker.feed(data):
            if message[0] == "tell" and (self.finished.is_set or self.loading is not None):
                # No call is there to pass it on.
                self._reactor.offload(partial(tell_listeners, self._service, *message[1:]))
            elif not self.finished.is_set:
                if message[0] in _LAST_MESSAGES:
                    self.finished.set()
                self._inbox.append(message)
        if len(self._inbox) > _MAX_UNREAD_MESSAGES:
            self._reader.pause()
            self._is_paused = True
        self.news.wake()

    def _clean_up(self) -> None:
        if not self._kept:
            return
        self._group.forget()
        self._reader.drain()
        # Closed first, so that a command is either in the pipe by now, or sees that it is closed.
        for pipe in (self._commands, self._cancellations, self._reader):
            pipe.close()
        if not self._has_spoken and native.readable(self._kept[0]):
            self._left_unread = bool(native.read(self._kept[0], 1))
        self.after_fork()
        self._on_exit(self)
        self.exited.set()
        self.finished.set()
        self.news.wake()


def tell_listeners(service: Service, method: str, arguments: bytes) -> None:
    """Pass on a worker's `server.log()`, `server.resource_updated()` or the like."""
    given = pickle.loads(arguments)
    getattr(service.listeners, method)(*given)
    if service.settings.store != "memory" and method != "list_changed":
        from mcpgreen.server.cluster.broadcasts import tell_others

        tell_others(service.root.registry, method, *given)


def _interpreter() -> list[str]:
    python = sys.executable
    # A program that embeds Python, as uWSGI does, gives its own name.
    if not os.path.basename(python or "").lower().startswith(("python", "pypy")):
        beside = os.path.join(sys.exec_prefix, "bin", "python{}.{}".format(*sys.version_info))
        python = beside if os.path.exists(beside) else python
    counts = {
        "-O": sys.flags.optimize,
        "-B": sys.dont_write_bytecode,
        "-E": sys.flags.ignore_environment,
        "-s": sys.flags.no_user_site,
        "-Xutf8": sys.flags.utf8_mode,
    }
    flags = [flag for flag, count in counts.items() for _ in range(count)]
    return [python, *flags, *(f"-W{option}" for option in sys.warnoptions)]
