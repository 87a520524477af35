"""Serves command-line programs as tools: argparse's, click's and, through argparse, Django's.

`from_argparse` and `from_click` read a program into a `CliCommand` for each of its subcommands, and
`programs` chooses among them. `command` makes the tools. For a call, `options` writes the argv,
and the program runs in this process, watched by `effects`.
"""
