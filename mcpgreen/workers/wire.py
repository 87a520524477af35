"""Every message between a server and its worker, which trust each other, and how they are framed.

The server sends one command at a time:

    LoadTool    ends with Loaded or Failure
    CallTool    ends with Result or Failure. Before that come any Notify, ReportProgress and Ask,
                and the server answers each Ask with a Reply.

A worker may send `Announce` at any time.

The server reads messages on the hub, so reading one must import nothing and run no user's code.
Any object of the program's therefore travels inside a message as bytes.
"""

from __future__ import annotations

import enum
import pickle
from typing import Any, NamedTuple, Union, get_args

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import RequestId

_LENGTH_BYTES = 8


# From the server


class LoadTool(NamedTuple):
    """Has the worker find or make a tool, and keep it under a number."""

    tool_number: int
    # The pickled ServerPlans, from the root down to the tool's own server.
    server_plans: bytes
    tool_plan: bytes
    # The rest is how the server's process is set up.
    path: list[str]
    argv: list[str]
    is_sleep_a_safe_point: bool
    needs_django: bool


class CallTool(NamedTuple):
    """Has the worker call a loaded tool. It is flat, since nested classes are slow to pickle."""

    tool_number: int
    arguments: Json
    # From `pack_variables`.
    variables: bytes | None
    caller_key: str
    request_id: RequestId
    params: Json
    session_number: int
    protocol_version: str
    client_capabilities: Json
    client_info: Any
    log_level: str | None
    shields: int
    runs_to_its_end: bool
    seconds_left: float
    wants_progress: bool
    captures_output: bool


class Reply(NamedTuple):
    """Answers the Ask that has this ticket, with a value or a packed exception."""

    ticket: int
    value: Any
    exception: bytes | None = None


# From the worker


class Loaded(NamedTuple):
    """The tool is ready to be called."""


class Result(NamedTuple):
    """The tool has returned."""

    result: Json
    # Whether what it printed is to replace the result's content.
    is_output_the_result: bool
    error_note: str


class Failure(NamedTuple):
    """The command has raised. Exceptions are packed by `pack_exception`."""

    exception: bytes
    error_note: str = ""
    # Whether a framework has said what the client may see, and that, if it is another exception.
    is_explained: bool = False
    shown: bytes | None = None


class Notify(NamedTuple):
    """A notification about the call, for its client."""

    frame: bytes


class ReportProgress(NamedTuple):
    """A report of the call's progress."""

    done: float
    total: float | None
    message: str | None


class Announce(NamedTuple):
    """Has the server call a method of `Listeners`, as for `server.log()`."""

    method: str
    # A pickled tuple.
    arguments: bytes


class Ask(NamedTuple):
    """Has the server do something for the call, while the worker waits for the Reply."""

    ticket: int
    operation: Operation


# What a worker may ask for


class SimpleOperation(enum.Enum):
    """An operation that takes no arguments."""

    # The reply is a pickle.
    GET_PRINCIPAL = enum.auto()
    GET_CALLER_DETAILS = enum.auto()
    BECOME_TASK = enum.auto()


class CallerDetails(NamedTuple):
    """The values of the Context's attributes of these names."""

    is_remote: bool
    remote_address: str | None
    headers: dict[str, str]


class SetShields(NamedTuple):
    """Says how many `ctx.shield()` blocks the tool is inside."""

    shields: int


class AskClient(NamedTuple):
    """Puts questions, each a method and its params, to the client. The reply lists the answers."""

    questions: list[tuple[str, Json]]
    keys: list[str | None]


Operation = Union[SimpleOperation, SetShields, AskClient]
ToWorker = Union[LoadTool, CallTool, Reply]
ToServer = Union[Loaded, Result, Failure, Notify, ReportProgress, Announce, Ask]

_CLASSES = {each.__name__: each for each in get_args(Union[ToWorker, ToServer])}


def pack(message: ToWorker | ToServer, end: bytes = b"") -> bytes:
    """Make a frame. Its `end` is a newline, unless a `FrameWriter` is to add that."""
    # To pickle the class itself would take longer than all the fields.
    body = pickle.dumps((type(message).__name__, tuple(message)), pickle.HIGHEST_PROTOCOL)
    return b"".join((len(body).to_bytes(_LENGTH_BYTES, "big"), body, end))


def unpack(buffer: bytearray) -> list[Any]:
    """Remove the whole frames from the start of `buffer`, and return their messages."""
    messages = []
    while len(buffer) > (end := _LENGTH_BYTES + int.from_bytes(buffer[:_LENGTH_BYTES], "big")):
        class_name, fields = pickle.loads(memoryview(buffer)[_LENGTH_BYTES:end])
        messages.append(tuple.__new__(_CLASSES[class_name], fields))
        del buffer[: end + 1]
    return messages
