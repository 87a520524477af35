"""From what a function returns to the JSON that a client gets.

Start at `returns.py`, which makes a result of a return value, and `plain.py`, which makes JSON data
of any value. `columns.py` and `direct.py` give the same JSON sooner for long lists.
"""
