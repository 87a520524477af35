"""The two commands, and `usage.py`, which both use.

`mcpgreen-serve` is all in `serve/`. To add a flag, start at `serve/flags.py`.

`mcpgreen` starts in `main.py`, which runs one function of `subcommands/`. To add a subcommand,
write such a function and name it in the table in `main.py`.
"""
