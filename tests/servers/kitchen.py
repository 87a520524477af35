"""One set of handlers for every revision and transport."""

import os
import sqlite3
import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Annotated, Literal

from mcpgreen import (
    Audio,
    Context,
    EmbeddedResource,
    Field,
    Image,
    Message,
    Question,
    ResourceLink,
    ResourceNotFound,
    Server,
    Text,
    ToolError,
    UrlElicitationRequired,
)

ICONS = [{"src": "https://example.com/icon.png", "theme": "dark"}]
LABELS = {"title": "A title", "icons": ICONS, "meta": {"example.com/team": "kitchen"}}
BLOCKS = [
    Text("words", meta={"example.com/note": 1}),
    Image(b"picture"),
    Audio(b"sound"),
    EmbeddedResource("note://inside", "embedded", "text/plain"),
    ResourceLink("note://today", "today"),
]

server = Server(
    "kitchen",
    version="1.2.3",
    title="Kitchen",
    description="Has one of everything.",
    instructions="Taste first.",
    website_url="https://example.com",
    icons=ICONS,
)
journal = []
gates = defaultdict(threading.Event)


@dataclass
class Point:
    x: int
    y: int


@server.tool(annotations={"readOnlyHint": True}, **LABELS)
def add(a: int, b: int = 0) -> int:
    """Add two numbers.

    Args:
        a: The first.
    """
    return a + b


@server.tool
def echo(value):
    """Return the value."""
    return value


@server.tool
def point(x: int) -> Point:
    """Return an object."""
    return Point(x, -x)


@server.tool
def blocks():
    """Return every kind of content."""
    return BLOCKS


@server.tool
def fill(size: int) -> str:
    """Return that many characters."""
    return "x" * size


@server.tool
def fail(kind: Literal["tool", "bug", "exit", "die"]):
    """Go wrong."""
    if kind == "die":
        os._exit(7)
    errors = {"tool": ToolError("No such dish."), "bug": KeyError("hunter2"), "exit": SystemExit(3)}
    raise errors[kind]


@server.tool
def whoami(ctx: Context):
    """Describe the call and the process."""
    return {
        "pid": os.getpid(),
        "version": ctx.protocol_version,
        "client": ctx.client_info and ctx.client_info.name,
        "trace": ctx.trace_context,
        "meta": ctx.meta.get("example.com/note"),
        "agent": ctx.headers.get("x-agent"),
    }


@server.tool
def regional(region: Annotated[str, Field(header="Region")]):
    """Return an argument that is mirrored in a header."""
    return region


@server.tool
@server.tool(name="nap_on_thread", thread=True)
@server.tool(name="nap_briefly", timeout=0.2)
def nap(ctx: Context, seconds: float = 600):
    """Sleep."""
    try:
        ctx.log("info", "started")
        time.sleep(seconds)
        return "rested"
    finally:
        journal.append("woke")


@server.tool
@server.tool(name="hold_interruptibly", interrupt=True)
def hold(ctx: Context, gate: str = "gate"):
    """Wait, at no safe point, until the gate is opened."""
    try:
        ctx.log("info", "started")
        gates[gate].wait()
        journal.append("passed")
        return "passed"
    finally:
        journal.append("left")


@server.tool
def open_gate(gate: str = "gate"):
    """Let the holders through."""
    gates[gate].set()


@server.tool
@server.tool(name="spin_briefly", timeout=0.2)
def spin(ctx: Context, until: str = "", checking: bool = False):
    """Keep the processor busy until a file exists."""
    try:
        ctx.log("info", "started")
        while not os.path.exists(until):
            sum(range(20_000))
            if checking:
                ctx.check_cancelled()
        return "spun"
    finally:
        journal.append("stopped")


@server.tool
def query(ctx: Context):
    """Sit in SQLite for ever."""
    ctx.log("info", "started")
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n"
    return sqlite3.connect(":memory:").execute(endless).fetchall()


@server.tool
def entries(at_least: int = 0):
    """Return what the other tools have noted, once there is that much."""
    while len(journal) < at_least:
        time.sleep(0.005)
    return journal


@server.tool
def count(ctx: Context, steps: list[float], pause: float = 0):
    """Report each step as progress."""
    for step in steps:
        ctx.progress(step, max(steps), f"at {step:g}")
        time.sleep(pause)
    return "counted"


@server.tool
def chatter(ctx: Context):
    """Log at three levels."""
    for level in ("debug", "info", "error"):
        ctx.log(level, {"level": level}, logger="stove")


@server.tool
@server.tool(name="order_replayed", replay=True)
@server.tool(name="order_on_thread", thread=True)
def order(ctx: Context):
    """Write a row, then ask two questions."""
    journal.append("row")
    try:
        dish = ctx.elicit("Which dish?", {"dish": Literal["soup", "pie"], "count": (int, 1)})
        if not dish.accepted:
            return dish.action
        sure = ctx.elicit("Sure?", {"sure": bool}, key="sure")
        return {**dish.content, **sure.content, "pid": os.getpid()}
    finally:
        journal.append("finally")


@server.tool
def consult(ctx: Context):
    """Ask the model and for the roots, in one round."""
    said = ctx.ask({"model": Question.sample("Hello?", max_tokens=9), "roots": Question.roots()})
    return [said["model"].text, *(root.uri for root in said["roots"])]


@server.tool
def pay(ctx: Context):
    """Send the user to a page, and say when that is done."""
    answer = ctx.elicit_url("Pay here.", "https://pay.example.com/42", elicitation_id="bill-42")
    server.elicitation_complete(answer.elicitation_id)
    return answer.action


@server.tool
def members_only():
    """Need a visit to a page first."""
    if not gates["member"].is_set():
        raise UrlElicitationRequired("Join first.", "https://example.com/join", "joining")
    return "welcome"


@server.tool
def grow(names: list[str], kind: Literal["tool", "prompt", "resource"] = "tool"):
    """Add to a catalog."""
    for name in names:
        if kind == "resource":
            server.resource(f"note://{name}")(lambda: "new")
        else:
            getattr(server, kind)(lambda: "new", name=name)


@server.tool
def touch(uri: str):
    """Say that a resource has changed."""
    server.resource_updated(uri)


@server.resource("note://today", annotations={"priority": 1}, size=5, **LABELS)
def today():
    """Today's note."""
    return "sunny"


@server.resource("note://logo", mime_type="image/png")
def logo():
    """A picture."""
    return b"\x89PNG"


@server.resource("note://secret")
def secret(ctx: Context):
    """Ask before telling."""
    return ctx.elicit("Word?", {"word": str}).content


@server.resource("table://{number}{?view}", complete={"number": range(250)}, **LABELS)
def table(number: int, view: str = "plan"):
    """One table."""
    if number > 250:
        raise ResourceNotFound
    return {"number": number, "view": view}


@server.prompt(complete={"dish": lambda typed, others: [f"{others['meal']} {typed}"]}, **LABELS)
def recipe(dish: str, meal: Literal["lunch", "dinner"] = "lunch", people: int = 2):
    """Ask for a recipe.

    Args:
        dish: What to cook.
    """
    return f"{dish} for {people:d} at {meal}"


@server.prompt
def gallery():
    """Show every kind of content."""
    return [*BLOCKS, Message.assistant("Lovely.")]


@server.prompt
def tailored(ctx: Context):
    """Ask before writing."""
    return ctx.elicit("Word?", {"word": str}).content["word"]
