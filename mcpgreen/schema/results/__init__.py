"""From what a function returns to the JSON that a client gets.

Start at `return_values.py`, which makes a result of a return value, and `jsonable.py`, which makes
JSON data of any value. `columns.py` and `json_writer.py` give the same JSON sooner for long lists.
"""
