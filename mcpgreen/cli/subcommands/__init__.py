"""The subcommands of `mcpgreen`.

Each is a function that the table in `cli/main.py` names. It takes its arguments, declares its own
flags, and returns the exit code. `main.py` prints any UsageError or MCPError that it raises.

Three modules hold no subcommand, and are shared:

- `commandline.py` reads the SERVER argument and the common flags, and makes the `Client`.
- `output.py` prints a server's text, and handles the client's log.
- `terminal.py` draws the progress bar, and asks the user a server's questions.
"""
