"""Reads and writes descriptors from a hub, without ever blocking it.

Both ends of a stdio connection use these, and so does a server for its worker processes.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import select
import stat
import sys
from functools import partial
from itertools import takewhile
from traceback import walk_tb
from typing import Any, Callable

from mcpgreen.rpc.route import Route
from mcpgreen.runtime import fork, native
from mcpgreen.runtime.internals import is_held_by_this_thread
from mcpgreen.runtime.reactor import Reactor
from mcpgreen.runtime.waiting import Event

READ_SIZE = 65_536
# With more than this queued, senders that can wait do so.
_CONGESTED_BYTES = 4 << 20
# Senders that cannot wait send little. A peer that leaves this many frames unread is gone.
_MAX_QUEUED_FRAMES = 200_000
_MAX_FRAMES_PER_WRITE = 512
# A longer frame is not copied just to add its newline.
_MAX_COPIED_BYTES = 1 << 20
# Larger pipes gain no more, and Linux limits what all of a user's pipes may hold.
_WIDE_PIPE_BYTES = 1 << 18
_RETRY_CLOSE_SECONDS = 0.05
# Python 3.9 lacks these names.
_SET_PIPE_SIZE, _GET_PIPE_SIZE = 1031, 1032
_NO_WAIT = getattr(os, "RWF_NOWAIT", 0)


class Descriptor:
    """A descriptor that we own and a hub watches. A forked child closes its copy."""

    def __init__(self, reactor: Reactor, fd: int, watcher: Any) -> None:
        self.closed = False
        self._reactor = reactor
        self._fd = fd
        self._watcher = watcher
        self._may_widen = sys.platform == "linux"
        fork.release_in_child(self)

    def close(self) -> None:
        """Stop watching and close. Call it on the hub's thread."""
        if not self.closed:
            self.closed = True
            self._watcher.close()
            self._release()

    def after_fork(self) -> None:
        """Close the child's copy."""
        if not self.closed:
            self.closed = True
            if self._reactor.is_on_hub_thread:
                self._watcher.close()
            native.close(self._fd)

    def _widen(self) -> None:
        """Enlarge a pipe that carries long frames, so that its ends wait less for each other."""
        if self._may_widen and not self.closed:
            self._may_widen = False
            # It may be no pipe, or the user's pipes may be at their limit.
            with contextlib.suppress(OSError):
                if fcntl.fcntl(self._fd, _GET_PIPE_SIZE) < _WIDE_PIPE_BYTES:
                    fcntl.fcntl(self._fd, _SET_PIPE_SIZE, _WIDE_PIPE_BYTES)

    def _read_some(self) -> bytes:
        """Read once. Returns `b""` at the end, and raises BlockingIOError if nothing is waiting."""
        try:
            data = native.read(self._fd, READ_SIZE)
        except BlockingIOError:
            raise
        except OSError:
            return b""
        if self._may_widen and len(data) == READ_SIZE and b"\n" not in data:
            self._widen()
        return data

    def _release(self) -> None:
        native.close(self._fd)


class PipeReader(Descriptor):
    """Hands what arrives on a pipe of our own to `on_data`, and `b""` at the end."""

    def __init__(self, reactor: Reactor, fd: int, on_data: Callable[[bytes], None]) -> None:
        os.set_blocking(fd, False)
        super().__init__(reactor, fd, reactor.loop.io(fd, 1, ref=False))
        self._on_data = on_data
        self.resume()

    def pause(self) -> None:
        """Stop reading for now."""
        if not self.closed:
            self._watcher.stop()

    def resume(self) -> None:
        """Read again."""
        if not self.closed:
            self._watcher.start(self._read)

    def drain(self) -> None:
        """Take what is waiting, but not without end: a grandchild may still be writing."""
        for _ in range(32):
            if self.closed or not self._read():
                return

    def _read(self) -> bool:
        """Read once, and hand on what came. Returns False if nothing was waiting."""
        try:
            data = self._read_some()
            if not data:
                self.close()
            self._on_data(data)
        except BlockingIOError:
            return False
        except BaseException:
            # A signal handler has raised on the hub, and what was read may be lost. To read on
            # could join the two ends of a frame, so this is reported as the end.
            if not self.closed:
                self.close()
                self._reactor.call_soon(self._on_data, b"")
            raise
        return True


class FrameWriter(Descriptor, Route):
    """Writes frames to a pipe, one a line. Any thread may send, and does the write itself.

    What the peer cannot take yet waits for the hub. While `corked`, frames gather for one write.
    Closing drops what is unwritten. The hub calls `on_broken` once the peer has gone, or has left
    too many frames unread.
    """

    def __init__(self, reactor: Reactor, fd: int, on_broken: Callable[[], object]) -> None:
        super().__init__(reactor, fd, reactor.loop.io(fd, 2, ref=False))
        self.corked = False
        self.room = Event()
        # Never set. It wakes its waiters when the queue becomes empty.
        self.emptied = Event()
        # Called on the hub when the writer stops being congested.
        self.on_room: Callable[[], object] | None = None
        self._on_broken = on_broken
        self._lock = native.allocate_lock()
        # The data to write, each with the sizes of the writes made of it so far: see `_flush`.
        # Plain tuples, since one is made for every frame.
        self._queue: list[tuple[bytes, list[int]]] = []
        self._queued_bytes = 0
        self._watching = False
        self._broken = False
        self._write: Callable[[bytes | memoryview], int] = partial(native.write, fd)
        # The descriptor may be shared with our parent, so its blocking mode is not ours to set.
        if os.get_blocking(fd) and not is_always_ready(fd):
            self._write = self._write_without_waiting if _NO_WAIT else self._write_pipe_buf

    @property
    def is_empty(self) -> bool:
        """Whether everything sent has been written, or never will be."""
        return not self._queue

    def send(self, frame: bytes) -> None:
        """Write one frame and its newline."""
        if self.closed or self._broken:
            return
        if is_held_by_this_thread(self._lock):
            # A signal handler has interrupted this thread's own write, which must end first.
            self._reactor.call_soon(self.send, frame)
            return
        try:
            with self._lock:
                if len(frame) < _MAX_COPIED_BYTES:
                    self._queue.append((frame + b"\n", []))
                else:
                    self._queue += ((frame, []), (b"\n", []))
                    self._widen()
                self._queued_bytes += len(frame) + 1
                if not self.corked or self._queued_bytes > READ_SIZE:
                    self._flush()
        except BaseException:
            # In Python 3.9, Ctrl-C can land between a `with` block and its exit.
            if is_held_by_this_thread(self._lock):
                self._lock.release()
            # The peer must get the rest of a frame that it has had a part of.
            self._reactor.call_soon(self._watch_for_writable)
            raise

    def flush(self) -> None:
        """Write what has gathered."""
        with self._lock:
            self._flush()

    def _release(self) -> None:
        if not is_held_by_this_thread(self._lock) and self._lock.acquire(blocking=False):
            try:
                native.close(self._fd)
                self._discard_queue()
            finally:
                self._lock.release()
            return
        # The sender may be under a signal handler that waits for this very close. So show the
        # peer the end of input now, and free the number once no write can still use it.
        with contextlib.suppress(OSError):
            native.point_at_null(self._fd)
        self._reactor.call_later(_RETRY_CLOSE_SECONDS, self._release)

    def _flush(self, writable: bool = False) -> None:
        """Write as much as the peer will take. The caller holds `_lock`.

        Once a write would have blocked, only the hub tries again, with `writable`.
        """
        queue = self._queue
        try:
            if self.closed or len(queue) > _MAX_QUEUED_FRAMES:
                raise BrokenPipeError
            while queue and (writable or not self._watching):
                if len(queue) > 1:
                    self._join_small_frames()
                data, write_sizes = queue[0]
                done = sum(write_sizes)
                if done < len(data):
                    # Ctrl-C may land between any two bytecodes. There are none between this write
                    # and the record of it, so nothing is ever written twice.
                    write_sizes.extend(
                        map(self._write, (memoryview(data)[done:] if done else data,))
                    )
                    done += write_sizes[-1]
                if done < len(data):
                    write_sizes[:] = (done,)
                else:
                    del queue[0]
                    self._queued_bytes -= done
        except BlockingIOError:
            if not self._watching:
                self._reactor.call_soon(self._watch_for_writable)
                self._watching = True
        except OSError as error:
            if _is_from_a_signal_handler(error):
                raise
            self._broken = True
            self._discard_queue()
            self._reactor.call_soon(self._on_broken)
        if not queue:
            self._queued_bytes = 0
        elif self._queued_bytes > _CONGESTED_BYTES:
            self.room.clear()
            self.congested = True

    def _join_small_frames(self) -> None:
        """Replace the small frames at the head of the queue by one piece, for one write."""
        first, write_sizes = self._queue[0]
        if not write_sizes and len(first) < READ_SIZE:
            pieces = (data for data, _ in self._queue[:_MAX_FRAMES_PER_WRITE])
            small = list(takewhile(lambda data: len(data) < _MAX_COPIED_BYTES, pieces))
            self._queue[: len(small)] = [(b"".join(small), [])]

    def _discard_queue(self) -> None:
        self._queue.clear()
        self._queued_bytes = 0
        self.congested = False
        self.room.set()
        self.emptied.wake()

    def _watch_for_writable(self) -> None:
        if not self.closed:
            self._watcher.start(self._on_writable)

    def _on_writable(self) -> None:
        try:
            if not is_held_by_this_thread(self._lock):
                self._write_queue()
        except BaseException:
            # A signal handler has raised on the hub, which stops a watcher whose callback fails.
            self._reactor.call_soon(self._watch_for_writable)
            raise

    def _write_queue(self) -> None:
        with self._lock:
            self._flush(writable=True)
            if not self._queue:
                self._watching = False
                self._watcher.stop()
                self.emptied.wake()
            has_room_again = self.congested and self._queued_bytes <= _CONGESTED_BYTES // 2
            if has_room_again:
                self.congested = False
                self.room.set()
        if has_room_again and self.on_room is not None:
            self.on_room()

    def _write_without_waiting(self, data: bytes | memoryview) -> int:
        """Write to a blocking descriptor with Linux's RWF_NOWAIT, if it takes that."""
        try:
            return os.pwritev(self._fd, (data,), -1, _NO_WAIT)
        except OSError as error:
            if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL, errno.ENOSYS, errno.ESPIPE):
                raise
        self._write = self._write_pipe_buf
        return self._write(data)

    def _write_pipe_buf(self, data: bytes | memoryview) -> int:
        """Write to a blocking descriptor only as much as is sure not to block."""
        if not native.writable(self._fd):
            raise BlockingIOError
        return native.write(self._fd, memoryview(data)[: select.PIPE_BUF])


def _is_from_a_signal_handler(error: OSError) -> bool:
    """Whether other code raised it, as an alarm's handler raises TimeoutError, and not a pipe."""
    frames = walk_tb(error.__traceback__)
    return any(frame.f_globals is not globals() for frame, _ in frames)


def is_always_ready(fd: int) -> bool:
    """Whether `fd` is a file or /dev/null, which never block and which epoll refuses."""
    mode = os.fstat(fd).st_mode
    return not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or os.isatty(fd))


def private_copy(fd: int) -> int:
    """Duplicate `fd` above the standard three, closed on exec."""
    return fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3)
