"""The labels and aims of the races that have several contestants, or only one."""

from __future__ import annotations

MEASURES = {
    "query": "One query through Django's ORM (µs)",
    "sql_query": "One query through Django's cursor (µs)",
    "dataclass_rows": "Returns 1,000 dataclass rows (µs)",
    "dict_rows": "Returns 1,000 dict rows (µs)",
    "json_rows": "Returns 1,000 rows of plain JSON (µs)",
    "take_rows": "Takes 1,000 dataclass rows (µs)",
    "query over http": "The ORM query over HTTP, 50 connections (calls a second)",
    "round trip": "Round trip, 2025-11-25 (µs)",
    "stateless round trip": "Round trip, 2026-07-28 (µs)",
    "pipelined": "Pipelined (calls a second)",
    "start": "Start, list and first tool answer (ms)",
    "memory": "Peak memory after 3,000 calls (MB)",
    "memory under load": "Peak memory after every race (MB)",
    "echo": "Echo of 900 kB (ms)",
    "sleeps": "1,000 sleeps of 0.2 s (ms)",
    "ping": "Ping at a random moment of a CPU-bound tool (ms)",
    "first ping": "Ping at its very start (ms)",
    "bad argument": "A call behind the first bad argument (ms)",
    "client call": "Client: one call (µs)",
    "client start": "Client: import to first answer (ms)",
    "http": "HTTP, 50 connections (calls a second)",
}
SCALING = {
    "rows time": "A result of 10,000 and of 100,000 dataclass rows (ms)",
    "rows memory": "The same: peak memory added to the server, in times the reply",
    "in flight time": "1,000 and 10,000 calls in flight: time beyond their sleep (ms)",
    "in flight memory": "The same: memory added (MB)",
    "tools start": "100 and 1,000 tools: start to first answer (ms)",
    "tools memory": "The same: peak memory (MB)",
    "listing": "Listing 1,000 and 10,000 tools page by page (ms)",
    "reply time": "A reply of 5 MB and of 50 MB to the client (ms)",
    "reply memory": "The same: memory added to the client (MB)",
}
# What is measured, and what it must stay under, if there is an aim.
WITH_REDIS = {
    "task memory": ("Memory that 10,000 waiting tasks add to a server (MB)", 150),
    "redis call": ("Redis's CPU time for a handshake-era call (µs)", None),
    "redis task": ("The same for a task, from its start to its end (µs)", None),
    "redis tasks/get": ("The same for one `tasks/get` (µs)", None),
    "redis broadcast": ("The same for a broadcast to one process (µs)", None),
    "redis listener": ("What each further process adds to a broadcast (µs)", None),
}
HIGHER_IS_BETTER = ("pipelined", "http", "query over http")
# The measure, the rival, and how many times better we mean to be.
AIMS = [
    ("query", "mcp", 2),
    ("dataclass_rows", "mcp", 2),
    ("dict_rows", "mcp", 4),
    ("json_rows", "mcp", 5),
    ("take_rows", "mcp", 2),
    ("query over http", "mcp", 1.8),
    ("round trip", "mcp", 10),
    ("round trip", "TypeScript", 1),
    ("stateless round trip", "mcp", 10),
    ("stateless round trip", "TypeScript", 1),
    ("pipelined", "TypeScript", 2),
    ("start", "mcp", 4),
    ("memory", "mcp", 2),
    ("memory", "TypeScript", 3),
    ("echo", "TypeScript", 1),
    ("sleeps", "mcp", 10),
    ("ping", "TypeScript", 24),
    ("client call", "mcp", 3),
    ("client start", "mcp", 5),
    ("http", "mcp async", 2),
]
# The Comparisons that stand with those aims, and not in their own section.
MAIN_COMPARISONS = [
    "query and floor",
    "ready_flat_models",
    "ready_nested_models",
    "ready_line_list",
    "ready_tree",
    "takes tree",
    "takes one null",
    "takes 5 MB",
    "image",
    "frame",
    "checks ref",
    "checks dialect",
    "limited_dict_rows",
    "run_tool a mounted Client's",
    "run_tool a mounted Client's, never cached",
    "pages a mounted Client's",
    "find_tools a mounted Client's",
    "mounted_server add",
    "quick task stdio",
    "long task stdio",
    "admin list",
]
# The rows of the first table: each a measure above, or a Comparison beside `mcp`.
# The weakest row of all is added to them.
HEADLINES = [
    "round trip",
    "query",
    "query over http",
    "dict_rows",
    "dataclass_rows",
    "flat_models",
    "take_rows",
    "start",
    "memory",
    "client call",
]
