"""Reads the config files of MCP hosts, such as Claude Code and VS Code, for `ClientManager`.

`file` parses a file, `document` finds the servers in it, and `entry` turns one into a client's
arguments. `hosts` holds the tables of what differs between hosts.
"""
