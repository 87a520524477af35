"""Rolls back and gives back what a call leaves open in a database library.

`ledger.py` is where to start. A library's module is loaded once the program has imported it.
"""
