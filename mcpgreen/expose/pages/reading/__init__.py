"""Makes a tool's result of a response.

results.py    a page or a download, within the limit on its size
reader.py     the steps for a page, and what the caller has now seen
menus.py      what every page repeats
unfilled.py   notices a page that a script was to fill in
markdown.py   the rest as text; `controls.py` writes the fields, and `tables.py` the tables
excerpts.py   the part that `find` and `offset` ask for
"""
