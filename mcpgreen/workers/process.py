"""One worker process, as its server sees it.

Four pipes and a socket join them:

    commands        what `wire.py` has the server send
    messages        what it has the worker send
    cancellations   the numbers of cancelled commands. The worker can look for those without
                    reading a reply that another of its threads waits for.
    lifeline        nothing. It closes when the server dies, which ends the worker.
    the socket      a further pipe for each call whose output is captured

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
from typing import Callable

from mcpgreen.rpc.pipes import FrameWriter, PipeReader
from mcpgreen.rpc.process import ProcessGroup, close_all, open_pipes
from mcpgreen.runtime import fork, native
from mcpgreen.runtime.reactor import Reactor
from mcpgreen.runtime.scope import CapturedOutput
from mcpgreen.runtime.stuckoutput import write_unless_stuck
from mcpgreen.runtime.waiting import Event, Outcome
from mcpgreen.server.core.service import Service
from mcpgreen.workers import wire

# Past this, the pipe holds the worker back.
_MAX_UNREAD_MESSAGES = 256
# How long to wait for a killed worker to be gone.
_REAP_SECONDS = 1.0
# While our code loads, the interpreter's own path comes before the server's, where a file of the
# user's may be named like a standard module.
_BOOTSTRAP = (
    "import sys; sys.path[:] = [*filter(None, sys.path), *sys.argv[6:]];"
    "from mcpgreen.workers.child.main import main; main()"
)


class Worker:
    """Starts a worker. `on_exit(worker)` is called on the hub, once its process group is gone."""

    def __init__(self, service: Service, on_exit: Callable[[Worker], None]) -> None:
        self.exited = Event()
        # Woken at each message, and at the exit. It is never set.
        self.changed = Event()
        # Set when the current command has ended, one way or another.
        self.command_ended = Event()
        # The current command's number. They count from 1.
        self.command_number = 0
        # For the service and the plan of each loaded tool, the number that it has in the worker.
        self.tool_numbers: dict[tuple[Service, bytes], int] = {}
        # The tool that it has been told to load, until it has answered.
        self.loading: tuple[Service, bytes] | None = None
        self.loading_since = 0.0
        # The key of the caller whose call it ran last.
        self.caller_key: str | None = None
        # After its exit: whether it never read the last command, which another worker may then do.
        self.missed_command = False
        self._service = service
        self._reactor = reactor = service.reactor
        self._on_exit = on_exit
        self._inbox: deque[wire.ToServer] = deque()
        self._unparsed = bytearray()
        self._last_cancelled = 0
        self._is_paused = False
        # Whether it has sent anything since the current command.
        self._has_responded = False
        # A command is sent either before its pipe is closed or not at all, and we know which.
        self._sending = native.allocate_lock()
        commands, messages, cancellations, lifeline = open_pipes(4)
        try:
            self._socket, their_socket = _socket.socketpair()
        except OSError:
            close_all([*commands, *messages, *cancellations, *lifeline])
            raise
        theirs = [commands[0], messages[1], cancellations[0], lifeline[0], their_socket.detach()]
        self._own_fds = [commands[1], messages[0], cancellations[1], lifeline[1]]
        # Starting it yields, and another call may fork meanwhile.
        fork.release_in_child(self)
        argv = [*_python_command(), "-c", _BOOTSTRAP, *map(str, theirs), *map(str, sys.path)]
        try:
            self._group = ProcessGroup(argv, stdin=subprocess.DEVNULL, stdout=2, pass_fds=theirs)
        except BaseException:
            close_all(theirs)
            self.after_fork()
            raise
        close_all(theirs[1:])
        # The reading end is kept, to see what a dead worker left unread.
        self._own_fds = [commands[0], lifeline[1]]
        for fd in (commands[1], cancellations[1]):
            os.set_blocking(fd, False)
        self._commands = FrameWriter(reactor, commands[1], self.kill)
        self._cancellations = FrameWriter(reactor, cancellations[1], self.kill)
        self._reader = PipeReader(reactor, messages[0], self._on_data)
        self._group.on_exit(self._clean_up)

    @property
    def cause_of_death(self) -> str:
        """How the worker ended, as the rest of a sentence that begins "The worker process"."""
        code = self._group.exit_code
        if code is None:
            return "exited"
        if code >= 0:
            return f"exited with code {code}"
        with contextlib.suppress(ValueError):
            return f"was killed by {signal.Signals(-code).name} (signal {-code})"
        return f"was killed by signal {-code}"

    def send_command(self, command: wire.LoadTool | wire.CallTool) -> None:
        """Give the worker something to do, which it will answer."""
        frame = wire.pack(command)
        self.command_number += 1
        self._has_responded = False
        self.command_ended.clear()
        with self._sending:
            # Asked afterwards, this would also be true of a worker that ran the command and died.
            if self._commands.closed:
                self.missed_command = True
            else:
                self._commands.send(frame)

    def send_reply(self, reply: wire.Reply) -> None:
        """Answer what the worker has asked."""
        self._commands.send(wire.pack(reply))

    def send_pipe(self) -> int:
        """Hand the worker the writing end of a new pipe, and return the reading end."""
        ((ours, theirs),) = open_pipes(1)
        # If it has died, the command that follows will show that.
        with contextlib.suppress(OSError):
            socket.send_fds(self._socket, [b"p"], [theirs])  # type: ignore[arg-type]
        native.close(theirs)
        return ours

    def cancel(self) -> None:
        """Cancel the current command."""
        if self._last_cancelled != self.command_number:
            self._last_cancelled = self.command_number
            self._cancellations.send(b"%d" % self.command_number)

    def has_message_or_exited(self) -> bool:
        """Whether there is a message to take, or never will be."""
        return bool(self._inbox) or self.exited.is_set

    def take_message(self) -> wire.ToServer | None:
        """Return the worker's next message, if one has come."""
        if self._inbox:
            return self._inbox.popleft()
        if self._is_paused:
            self._is_paused = False
            self._reactor.on_thread(self._reader.resume)
        return None

    def ask_to_exit(self) -> None:
        """Have the worker clean up and exit."""
        self._reactor.on_thread(self._commands.close)

    def kill(self) -> None:
        """Kill the worker, and whatever it started."""
        if self._own_fds:
            self._group.kill()

    def kill_and_wait(self) -> None:
        """Kill the worker, and give it a moment to be gone."""
        self.kill()
        self.exited.wait(_REAP_SECONDS)

    def after_fork(self) -> None:
        """Close a forked child's copies of the pipes, or the worker would outlive the server."""
        fds, self._own_fds = self._own_fds, []
        close_all(fds)
        self._socket.close()

    def _on_data(self, data: bytes) -> None:
        if not data:
            return
        self._has_responded = True
        self._unparsed += data
        for message in wire.unpack(self._unparsed):
            is_in_a_call = self.loading is None and not self.command_ended.is_set
            if isinstance(message, wire.Announce) and not is_in_a_call:
                # No call is there to pass it on.
                self._reactor.offload(partial(announce, self._service, message))
            elif not self.command_ended.is_set:
                if isinstance(message, (wire.Result, wire.Failure, wire.Loaded)):
                    self.command_ended.set()
                self._inbox.append(message)
        if len(self._inbox) > _MAX_UNREAD_MESSAGES:
            self._reader.pause()
            self._is_paused = True
        self.changed.wake()

    def _clean_up(self) -> None:
        if not self._own_fds:
            return
        self._group.kill_remaining()
        self._reader.drain()
        # Closed first, so that a command is either in the pipe by now, or sees that it is closed.
        with self._sending:
            self._commands.close()
        self._cancellations.close()
        self._reader.close()
        unread = self._own_fds[0]
        if not self._has_responded and native.readable(unread) and native.read(unread, 1):
            self.missed_command = True
        self.after_fork()
        self._on_exit(self)
        self.exited.set()
        self.command_ended.set()
        self.changed.wake()


class OutputReader:
    """Reads the pipe `fd` into a call's `output`, until the last writer closes it.

    It reads as the worker writes, so a call that crashes or times out still shows what it printed.
    A child that outlives the call keeps the pipe, and what it prints after that goes to stderr.
    """

    def __init__(self, reactor: Reactor, fd: int, output: CapturedOutput) -> None:
        self._reactor = reactor
        self._output = output
        reactor.on_thread(self._open, fd)

    def drain(self) -> None:
        """Wait until all that has been written is in the output."""
        done: Outcome[None] = Outcome()
        # The reader may not exist until the hub has run `_open`.
        self._reactor.on_thread(done.capture, lambda: self._reader.drain())
        done.get()

    def _open(self, fd: int) -> None:
        self._reader = PipeReader(self._reactor, fd, self._on_data)

    def _on_data(self, data: bytes) -> None:
        if self._output.is_open:
            self._output.write(data)
        else:
            write_unless_stuck(data.decode("utf-8", "replace"))


def announce(service: Service, message: wire.Announce) -> None:
    """Pass on a worker's `server.log()` or the like, to the listeners here and in the cluster."""
    arguments = pickle.loads(message.arguments)
    getattr(service.listeners, message.method)(*arguments)
    # The listeners themselves share a list's change, when they announce it.
    if service.settings.store != "memory" and message.method != "list_changed":
        from mcpgreen.server.cluster.broadcasts import broadcast

        broadcast(service.root.registry, message.method, *arguments)


def _python_command() -> list[str]:
    """Return the interpreter and its flags, as they are for this process."""
    python = sys.executable
    # A program that embeds Python, as uWSGI does, gives its own name.
    if not os.path.basename(python or "").lower().startswith(("python", "pypy")):
        beside = os.path.join(sys.exec_prefix, "bin", "python{}.{}".format(*sys.version_info))
        if os.path.exists(beside):
            python = beside
    counts = {
        "-O": sys.flags.optimize,
        "-B": sys.dont_write_bytecode,
        "-E": sys.flags.ignore_environment,
        "-s": sys.flags.no_user_site,
        "-Xutf8": sys.flags.utf8_mode,
    }
    flags = [flag for flag, count in counts.items() for _ in range(count)]
    return [python, *flags, *(f"-W{option}" for option in sys.warnoptions)]
