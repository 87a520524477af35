"""Races beyond a plain tool call: resources, prompts, questions, options and the client's reads.

Servers are driven over stdio, in the stateless revision. A time runs from the first request to the
last answer, so it includes every page of a list, and the retry that answers a question.
"""

from __future__ import annotations

import base64
import contextlib
import subprocess
import sys
from functools import partial
from time import perf_counter
from typing import Any, Callable

import orjson

from benchmark import contestants
from benchmark.comparison import Comparison, Samples, compare
from benchmark.programs import feature_work as work
from benchmark.wire import STATELESS_META, Wire

COMPARISONS = {
    "resource": Comparison("Reads a short resource", "mcp", 0.5),
    "resource text": Comparison("Reads a resource of 5 MB of text", "mcp"),
    "resource bytes": Comparison("Reads a resource of 5 MB of bytes", "mcp"),
    "long path": Comparison("Reads a template, by a path of 1,000 characters", "mcp", 0.5),
    "last template": Comparison("Reads the last of 1,000 templates", "mcp", 0.5),
    "resource list": Comparison("Lists 5,000 resources, in our 100 pages or its one", "mcp"),
    "prompt": Comparison("Gets a prompt of 200 messages", "mcp", 0.5),
    "completion": Comparison("Completes among 100,000 words", "mcp with a bare loop", 1.5),
    "question": Comparison("A call that asks the user a question", "mcp", 0.5),
    "log messages": Comparison("A call that sends 1,000 log messages", "mcp", 0.5),
    "exception": Comparison("A tool that raises", "mcp", 0.5),
    "limits": Comparison("A round trip with `timeout` and `rate_limit`", "neither", 2),
    "thread": Comparison("A round trip with `thread=True`", "a greenlet", 4),
    "access log": Comparison("A round trip with `--access-log`", "no log", 2.5),
    "worker rows": Comparison("Returns 1,000 rows with `process=True`", "a greenlet", 2.5),
    "worker text": Comparison("Returns 5 MB of text with `process=True`", "a greenlet", 3),
    "client tools": Comparison("Client: lists 3,000 tools", "mcp", 0.5),
    "client text": Comparison("Client: reads 5 MB of text", "mcp"),
    "client blob": Comparison("Client: reads 5 MB of bytes", "mcp"),
    "client progress": Comparison("Client: hears 1,000 progress reports", "mcp", 0.5),
    "model start": Comparison("Start to first answer, with 50 Pydantic models", "mcp", 0.5),
}

# A job of `compare`, once it is given a server.
_Job = Callable[[Wire], float]

_META = {
    **STATELESS_META,
    "io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}},
    "io.modelcontextprotocol/logLevel": "info",
}
_OURS = [contestants.SERVE, contestants.program("serve_features.py")]
_THEIRS = [contestants.MCP_PYTHON, contestants.program("serve_features_mcp.py")]


def _start(command: list[str], **env: str) -> Wire:
    wire = Wire(command, stateless=True, **env)
    wire.meta = {"_meta": _META}
    return wire


def _checked(method: str, params: dict[str, Any], path: list[Any], expected: Any) -> _Job:
    """Make the job of one request, whose result must hold `expected` at `path`."""

    def job(wire: Wire) -> float:
        took, line = wire.timed(wire.frame(method, params))
        value = orjson.loads(line)["result"]
        for step in path:
            value = value[step]
        assert value == expected
        return took

    return job


def _read(uri: str, expected: str, key: str = "text") -> _Job:
    return _checked("resources/read", {"uri": uri}, ["contents", 0, key], expected)


def _call(tool: str, expected: str, **arguments: Any) -> _Job:
    params = {"name": tool, "arguments": arguments}
    return _checked("tools/call", params, ["content", 0, "text"], expected)


def _list_resources(wire: Wire) -> float:
    before = perf_counter()
    pages = [wire.ask(wire.frame("resources/list", {}))]
    while cursor := pages[-1].get("nextCursor"):
        pages.append(wire.ask(wire.frame("resources/list", {"cursor": cursor})))
    took = perf_counter() - before
    assert len({each["uri"] for page in pages for each in page["resources"]}) == 5000
    return took


def _answer_a_question(wire: Wire) -> float:
    before = perf_counter()
    asked = wire.ask(wire.call("book"))
    answer = {"action": "accept", "content": {"city": "Oslo"}}
    retry = {
        "name": "book",
        "arguments": {},
        "requestState": asked["requestState"],
        "inputResponses": dict.fromkeys(asked["inputRequests"], answer),
    }
    result = wire.ask(wire.frame("tools/call", retry))
    took = perf_counter() - before
    assert result["content"][0]["text"] == "Oslo"
    return took


def _hear_logs(wire: Wire) -> float:
    before = perf_counter()
    wire.send(wire.call("chatter"))
    lines = [wire.receive() for _ in range(1001)]
    took = perf_counter() - before
    *logs, response = map(orjson.loads, lines)
    assert [log["params"]["data"] for log in logs] == [f"Step {n}" for n in range(1000)]
    assert response["result"]["content"][0]["text"] == "done"
    return took


def against_mcp() -> Samples:
    """Race each feature against `mcp`. A large server has 5,000 resources and 1,000 templates."""
    path = "reports/2026/a.b-c_d" * 50
    messages = [{"role": "user", "content": {"type": "text", "text": each}} for each in work.TURNS]
    typed = {
        "ref": {"type": "ref/prompt", "name": "define"},
        "argument": {"name": "word", "value": "word12"},
    }
    suggested = [word for word in work.WORDS if word.startswith("Word12")][:100]
    blob = base64.b64encode(work.BYTES).decode()
    # Each job, and its calls in one spell.
    small = {
        "resource": (_read("shop://hours", "9 to 5"), 20),
        "resource text": (_read("shop://log_file", work.TEXT), 1),
        "resource bytes": (_read("shop://archive", blob, "blob"), 1),
        "long path": (_read(f"docs://shop/{path}", path), 20),
        "prompt": (_checked("prompts/get", {"name": "conversation"}, ["messages"], messages), 5),
        "completion": (
            _checked("completion/complete", typed, ["completion", "values"], suggested),
            3,
        ),
        "question": (_answer_a_question, 10),
        "log messages": (_hear_logs, 1),
        "exception": (_checked("tools/call", {"name": "fail"}, ["isError"], True), 20),
    }
    large = {
        "last template": (_read("shop://tables/t998/7", "7"), 10),
        "resource list": (_list_resources, 1),
    }
    for jobs, env in ((small, {}), (large, {"LARGE": "1"})):
        with _start(_OURS, **env) as ours, _start(_THEIRS, **env) as theirs:
            for measure, (job, calls) in jobs.items():
                yield from compare(measure, partial(job, ours), partial(job, theirs), calls)


def options() -> Samples:
    """Race a call that has an option against the same call without it."""
    rows = orjson.dumps({"rows": [{"id": n, "name": f"Customer {n}"} for n in range(1000)]})
    with _start(_OURS) as wire, _start([*_OURS, "--access-log"]) as logged:

        def add(tool: str, server: Wire = wire) -> Callable[[], float]:
            return partial(_call(tool, "3", a=1, b=2), server)

        yield from compare("limits", add("add_with_limits"), add("add"), calls=50)
        yield from compare("thread", add("add_on_a_thread"), add("add"), calls=50)
        yield from compare("access log", add("add", logged), add("add"), calls=50)
        for measure, tool, text, calls in (
            ("worker rows", "customers", rows.decode(), 10),
            ("worker text", "log_file", work.TEXT, 1),
        ):
            jobs = [partial(_call(name, text), wire) for name in (f"{tool}_in_a_worker", tool)]
            yield from compare(measure, *jobs, calls)


def _client_job(client: subprocess.Popen[str], name: str) -> float:
    print(name, file=client.stdin, flush=True)
    return float(client.stdout.readline())


def clients() -> Samples:
    """Race the two blocking clients, on a server whose answers are written beforehand."""
    with contextlib.ExitStack() as stack:
        running = []
        for python, library in ((sys.executable, "mcpgreen"), (contestants.MCP_PYTHON, "mcp")):
            command = [python, contestants.program("use_features.py"), library]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            running.append(stack.enter_context(subprocess.Popen(command, text=True, **pipes)))
        for name in ("tools", "text", "blob", "progress"):
            jobs = [partial(_client_job, client, name) for client in running]
            yield from compare(f"client {name}", *jobs, calls=1)


def _start_and_call(command: list[str]) -> float:
    order = {"id": 1, "name": "Ann", "tags": []}
    with Wire(command) as wire:
        assert len(wire.ask(wire.frame("tools/list", {}))["tools"]) == 50
        assert wire.ask(wire.call("save_0", order=order))["structuredContent"] == order
        return perf_counter() - wire.started_at


def start_with_models() -> Samples:
    """Race from launching a server, through the handshake and the list, to a tool's answer."""
    program = contestants.program("model_tools.py")
    ours = partial(_start_and_call, [contestants.SERVE, program])
    theirs = partial(_start_and_call, [contestants.MCP_PYTHON, program, "mcp"])
    yield from compare("model start", ours, theirs, calls=1)


RACES = {
    "features": against_mcp,
    "feature-options": options,
    "client-features": clients,
    "model-start": start_with_models,
}
