"""What many tools cost, and what a mount does: searching, listing, and calling through a gateway.

The catalog is that of `programs/many_tools.py`. Where it is *guarded*, each tool has `scopes` and
`allow`, and an extension filters each list, so that the caller sees three in five. A mounted
Client's server has the gateway's page size, and lets its list be cached. One that is *never cached*
has the default `cache_ttl` of 0, so the gateway fetches all of its pages for each search, and one
for each `run_tool`.
"""

from __future__ import annotations

import contextlib
from functools import partial
from time import perf_counter
from typing import Any, Callable

import orjson

from benchmark import contestants
from benchmark.comparison import Comparison, Samples, compare
from benchmark.programs.many_tools import AS_CLERK, COMMON_WORD, RARE_WORD, described
from benchmark.realwork import ROWS
from benchmark.wire import Wire, text_of
from mcpgreen import Client, ClientManager, Toolbox

_MANY = 3000
# Whose the tools are, and the variables that make `serve_catalog.py` serve them so.
_CATALOGS = {
    "its own": {},
    "its own, guarded": {"GUARDED": "1"},
    "a mounted Client's": {"MOUNT": "client", "CACHE_TTL": "600"},
    "a mounted Client's, guarded": {"MOUNT": "client", "CACHE_TTL": "600", "GUARDED": "1"},
    "a mounted Server's": {"MOUNT": "server"},
}
_SEARCHED = {**_CATALOGS, "a mounted Client's, never cached": {"MOUNT": "client"}}
_ON_EACH_CATALOG = {
    "run_tool": Comparison("`run_tool` among 3,000 tools", "a call by name", 1.5),
    "pages": Comparison("Listing 3,000 tools by pages", "one page", 2),
    "find_tools": Comparison("`find_tools` with a word that 3,000 tools have", "a rare word", 1.5),
}
COMPARISONS = {
    **{
        f"{measure} {whose}": row._replace(label=f"{row.label}: {whose}")
        for measure, row in _ON_EACH_CATALOG.items()
        for whose in (_CATALOGS if measure == "pages" else _SEARCHED)
    },
    "mounted_server add": Comparison("A call of a mounted Server", "unmounted", 1.5),
    "mounted_server rows": Comparison("1,000 rows from a mounted Server", "unmounted", 1.5),
    "with_middleware add": Comparison("A call through middleware", "none", 1.5),
    "mounted_client add": Comparison("A call through a mounted Client", "two direct calls"),
    "mounted_client rows": Comparison("1,000 rows through a mounted Client", "a direct call"),
    "proxy": Comparison("A call through a mounted Client", "FastMCP's proxy", 0.5),
    "list 10": Comparison("`tools/list` of 10 tools", "mcp", 0.5),
    "list 1000": Comparison("`tools/list` of 1,000 tools, by pages", "mcp", 0.5),
    "definitions": Comparison("`Toolbox.definitions()` of 1,000 tools", "listing them", 2),
    "strict definitions": Comparison("The same, with `strict=True`", "listing them"),
    "toolbox call": Comparison("`Toolbox.run` of one call among 1,000 tools", "`call_tool`", 1.5),
    "manager tools": Comparison("`ClientManager.tools()` of 1,000 tools", "its Client's", 1.5),
    "manager call": Comparison("`ClientManager.call_tool`", "its Client's", 1.5),
}
_CATALOG = [contestants.SERVE, contestants.program("serve_catalog.py") + ":server"]
_TOOL = "get_retail_invoice"


def _visible_names(count: int, env: dict[str, str]) -> list[str]:
    hidden = ("create_", "update_") if "GUARDED" in env else ()
    return [name for name in described(count) if not name.startswith(hidden)]


def _serve_catalog(env: dict[str, str], **settings: str) -> Wire:
    return Wire([*_CATALOG, *AS_CLERK], TOOLS=str(_MANY), **env, **settings)


def _call(wire: Wire, tool: str, arguments: dict[str, Any], expected: str) -> float:
    return wire.round_trip(wire.call(tool, **arguments), expected)


def _find(wire: Wire, word: str, expected: list[str]) -> float:
    took, line = wire.timed(wire.call("find_tools", query=word))
    assert [tool["name"] for tool in orjson.loads(text_of(line))["tools"]] == expected
    return took


def _list(wire: Wire, expected: list[str]) -> float:
    """Time every page of the list. Parsing them is not timed."""
    took = 0.0
    names: list[str] = []
    params: dict[str, str] | None = {}
    while params is not None:
        seconds, line = wire.timed(wire.frame("tools/list", params))
        page = orjson.loads(line)["result"]
        took += seconds
        names += [tool["name"] for tool in page["tools"]]
        params = {"cursor": page["nextCursor"]} if "nextCursor" in page else None
    assert names == expected
    return took


def _rows(wire: Wire) -> float:
    took, line = wire.timed(wire.call("dataclass_rows"))
    structured = orjson.loads(line)["result"]["structuredContent"]
    assert structured == orjson.loads(text_of(line)) == {"rows": ROWS}
    return took


def _timed(job: Callable[[], Any], is_right: Callable[[Any], bool]) -> Callable[[], float]:
    def run() -> float:
        before = perf_counter()
        answer = job()
        took = perf_counter() - before
        assert is_right(answer)
        return took

    return run


def searching() -> Samples:
    """Race `run_tool` against a call by name, and a search for a common word against a rare one."""
    for whose, env in _SEARCHED.items():
        names = _visible_names(_MANY, env)
        # The common word fits all alike, and a query with no verb asks for those that list.
        first_lists = [name for name in names if name.startswith("list_")][:8]
        with _serve_catalog(env, SEARCH_ABOVE="40") as wire:
            indirect = {"name": _TOOL, "arguments": {"id": 7}}
            yield from compare(
                f"run_tool {whose}",
                partial(_call, wire, "run_tool", indirect, "Record 7"),
                partial(_call, wire, _TOOL, {"id": 7}, "Record 7"),
            )
            yield from compare(
                f"find_tools {whose}",
                partial(_find, wire, COMMON_WORD, first_lists),
                partial(_find, wire, RARE_WORD, names[-1:]),
                calls=1,
            )


def listing() -> Samples:
    """Race a list in pages of 50 against one page that has it all, and against `mcp`."""
    for whose, env in _CATALOGS.items():
        names = _visible_names(_MANY, env)
        with _serve_catalog(env) as paged, _serve_catalog(env, PAGE_SIZE="5000") as whole:
            jobs = [partial(_list, wire, names) for wire in (paged, whole)]
            yield from compare(f"pages {whose}", *jobs, calls=1)
    rival = [contestants.MCP_PYTHON, contestants.program("serve_catalog_mcp.py")]
    for count, calls in ((10, 10), (1000, 1)):
        with Wire(_CATALOG, TOOLS=str(count)) as ours, Wire(rival, TOOLS=str(count)) as theirs:
            jobs = [partial(_list, wire, _visible_names(count, {})) for wire in (ours, theirs)]
            yield from compare(f"list {count}", *jobs, calls=calls)


def mounts() -> Samples:
    """Race `add` and 1,000 dataclass rows through each mount. Both proxies have our upstream."""

    def command(server: str) -> list[str]:
        return [contestants.SERVE, f"{contestants.program('serve_mounts.py')}:{server}"]

    def add(wire: Wire) -> Callable[[], float]:
        return partial(_call, wire, "add", {"a": 1, "b": 2}, "3")

    fastmcp = str(contestants.ENVS / "fastmcp" / "bin" / "python")
    proxy_command = [fastmcp, contestants.program("serve_fastmcp_proxy.py"), *command("plain")]
    with contextlib.ExitStack() as stack:
        plain, middleware, server, client = (
            stack.enter_context(Wire(command(name)))
            for name in ("plain", "with_middleware", "mounted_server", "mounted_client")
        )
        direct = add(plain)
        yield from compare("with_middleware add", add(middleware), direct, calls=100)
        yield from compare("mounted_server add", add(server), direct, calls=100)
        yield from compare("mounted_client add", add(client), lambda: direct() + direct(), calls=50)
        for name, wire in (("mounted_server", server), ("mounted_client", client)):
            yield from compare(f"{name} rows", partial(_rows, wire), partial(_rows, plain), calls=3)
        with Wire(proxy_command) as proxy:
            yield from compare("proxy", add(client), add(proxy), calls=5)


def toolbox() -> Samples:
    """Race a Toolbox and a ClientManager against the Client beneath, which lists afresh each time.

    They run in the benchmark's own process, which is not patched.
    """
    entry = {"command": _CATALOG[0], "args": _CATALOG[1:], "env": {"TOOLS": "1000"}}
    tool, arguments = "get_sales_invoice", {"id": 7}
    model_call = {"id": "1", "function": {"name": tool, "arguments": '{"id": 7}'}}

    def listed(job: Callable[[], list[Any]]) -> Callable[[], float]:
        return _timed(job, lambda tools: len(tools) == 1000)

    def called(caller: Client | ClientManager, name: str) -> Callable[[], float]:
        return _timed(partial(caller.call_tool, name, arguments), lambda r: r.text == "Record 7")

    with ClientManager({"mcpServers": {"erp": entry}}) as manager:
        client = manager.client("erp")
        box = Toolbox(client, "openai")
        for measure, job in (
            ("definitions", box.definitions),
            ("strict definitions", Toolbox(client, "openai", strict=True).definitions),
            ("manager tools", manager.tools),
        ):
            yield from compare(measure, listed(job), listed(client.tools), calls=1)
        run = _timed(partial(box.run, [model_call]), lambda said: said[0]["content"] == "Record 7")
        direct = called(client, tool)
        yield from compare("toolbox call", run, direct, calls=30)
        yield from compare("manager call", called(manager, f"erp__{tool}"), direct, calls=30)


RACES = {"search": searching, "lists": listing, "mounts": mounts, "toolbox": toolbox}
