"""What it costs to return each kind of value: beside `mcp`, or beside the same with no option."""

from __future__ import annotations

import base64
import contextlib
from functools import partial
from typing import Any, Callable

import orjson

from benchmark import contestants
from benchmark.comparison import Comparison, Samples, compare
from benchmark.realwork import ROWS
from benchmark.wire import Wire

COMPARISONS = {
    "ready_flat_models": Comparison("Returns 1,000 flat Pydantic rows", "mcp", 0.5),
    "flat_models": Comparison("Builds and returns 1,000 flat Pydantic rows", "mcp"),
    "ready_nested_models": Comparison("Returns 1,000 nested Pydantic rows", "mcp", 0.5),
    "nested_models": Comparison("Builds and returns 1,000 nested Pydantic rows", "mcp"),
    "ready_line_list": Comparison("Returns a `list[Model]` of 1,000", "mcp", 0.5),
    "line_list": Comparison("Builds and returns a `list[Model]` of 1,000", "mcp"),
    "ready_tree": Comparison("Returns a recursive Pydantic model of 1,365 nodes", "mcp", 0.5),
    "tree": Comparison("Builds and returns the recursive model", "mcp"),
    "ready_open_models": Comparison("Returns 1,000 Pydantic rows with a `dict[str, Any]`", "mcp"),
    "ready_serialized_models": Comparison("Returns 1,000 Pydantic rows with serializers", "mcp"),
    "ready_models_in_a_dataclass": Comparison("Returns 1,000 Pydantic rows in a dataclass", "mcp"),
    "typed_dicts": Comparison("Returns 1,000 `TypedDict` rows", "mcp", 0.5),
    "image": Comparison("Returns an image of 5 MB", "mcp", 1),
    "long_text": Comparison("Returns 5 MB of text", "mcp", 1),
    "frame": Comparison("Returns a pandas frame of 10,000 rows", "its `to_json`", 2),
    "limited_dict_rows": Comparison("1,000 dict rows under `max_result_bytes`", "no limit", 1.5),
    "limited_json_rows": Comparison(
        "1,000 rows of plain JSON under `max_result_bytes`", "no limit", 1.5
    ),
    "limited_dataclass_rows": Comparison(
        "1,000 dataclass rows under `max_result_bytes`", "no limit", 1.5
    ),
    "limited_flat_models": Comparison(
        "1,000 Pydantic rows under `max_result_bytes`", "no limit", 1.5
    ),
    "limited_generated_rows": Comparison(
        "1,000 rows from a generator under `max_result_bytes`", "no limit"
    ),
    "cut_dict_rows": Comparison("1,000 dict rows, cut to 50 kB", "no limit"),
    "with_encoder": Comparison("1,000 Pydantic rows on a server with an encoder", "none", 1.5),
    "with_middleware": Comparison("1,000 dataclass rows through middleware", "none", 1.5),
}


def _tree(levels: int) -> dict[str, Any]:
    return {"id": levels, "children": [_tree(levels - 1)] * 4 if levels else []}


def _invoice(id: int, name: str, amount: str, due: str) -> dict[str, Any]:
    payment = {"amount": amount, "due": due}
    return {"id": id, "name": name, "payment": payment, "tags": ["new", "web"], "note": None}


def _event(id: int, name: str, amount: str, due: str) -> dict[str, Any]:
    return {"id": id, "details": {"name": name, "due": due}}


def _price(id: int, name: str, amount: str, due: str) -> dict[str, Any]:
    return {"id": id, "amount": f"{amount} EUR", "is_free": not float(amount)}


_FLOAT_ROWS = [{**row, "amount": float(row["amount"])} for row in ROWS]
_FRAME = [{**row, "due": f"{row['due']}T00:00:00"} for row in _FLOAT_ROWS] * 10
_EXPECTED = {
    "flat_models": {"rows": ROWS},
    "nested_models": {"rows": [_invoice(**row) for row in ROWS]},
    "line_list": ROWS,
    "tree": _tree(5),
    "open_models": {"rows": [_event(**row) for row in ROWS]},
    "serialized_models": {"rows": [_price(**row) for row in ROWS]},
    "models_in_a_dataclass": {"rows": ROWS},
    "typed_dicts": {"rows": ROWS},
    "image": base64.b64encode(bytes(range(256)) * 19_532).decode(),
    "long_text": 'A line of "text".\n' * 277_778,
    "frame": _FRAME,
    "frame_to_json": _FRAME,
    "dict_rows": {"rows": ROWS},
    "json_rows": {"rows": _FLOAT_ROWS},
    "dataclass_rows": {"rows": ROWS},
    "generated_rows": ROWS,
}


def _value_in(result: dict[str, Any]) -> Any:
    """Return the data in a result. `mcp` gives each item of a list a block of its own."""
    block = result["content"][0]
    text = block.get("text") or block["data"]
    if text[0] not in "[{":
        return text
    values = [orjson.loads(each["text"]) for each in result["content"]]
    return values if len(values) > 1 else values[0]


def _call(wire: Wire, tool: str) -> float:
    took, line = wire.timed(wire.call(tool))
    result = orjson.loads(line)["result"]
    if tool == "cut_dict_rows":
        rows = result["structuredContent"]["rows"]
        assert len(rows) > 100 and rows == ROWS[: len(rows)]
    else:
        expected = _EXPECTED[tool.removeprefix("limited_").removeprefix("ready_")]
        assert _value_in(result) == expected
        assert type(expected) is not dict or result["structuredContent"] == expected
    return took


def _ours(stack: contextlib.ExitStack, server: str) -> Callable[[str], Callable[[], float]]:
    """Start one of our servers, and return what makes the job that calls a tool on it."""
    target = f"{contestants.program('serve_values.py')}:{server}"
    wire = stack.enter_context(Wire([contestants.SERVE, target]))
    return lambda tool: partial(_call, wire, tool)


def kinds() -> Samples:
    """Race each kind of value against `mcp`, in a program that has imported Django."""
    command = [contestants.MCP_PYTHON, contestants.program("serve_values_mcp.py")]
    with contextlib.ExitStack() as stack, Wire(command) as rival:
        ours = _ours(stack, "plain")
        for tool, row in COMPARISONS.items():
            if row.beside == "mcp":
                yield from compare(tool, ours(tool), partial(_call, rival, tool), calls=3)
        yield from compare("frame", ours("frame"), ours("frame_to_json"), calls=3)


def options() -> Samples:
    """Race a result that meets a limit, an encoder or middleware against the same that does not."""
    with contextlib.ExitStack() as stack:
        plain = _ours(stack, "plain")
        for tool, row in COMPARISONS.items():
            if row.beside == "no limit":
                yield from compare(tool, plain(tool), plain(tool.partition("_")[2]), calls=5)
        for server, tool in (
            ("with_encoder", "flat_models"),
            ("with_middleware", "dataclass_rows"),
        ):
            yield from compare(server, _ours(stack, server)(tool), plain(tool), calls=5)


RACES = {"results": kinds, "result-options": options}
