"""Makes a tool's result of a response.

results.py         a page or a download, within the limit on its size
reader.py          the steps for a page, and what the caller has now seen
message_lines.py   the site's messages
script_links.py    addresses that only a script goes to
menus.py           what every page repeats
unread.py          icons, empty dialogs and data for scripts
unfilled.py        notices a page that a script was to fill in
markdown.py        the rest as text; `controls.py` writes the fields,
                   `tables.py` the tables, and `icons.py` a cell with no words
excerpts.py        the part that `find` and `offset` ask for; `paging.py` is what `find` adds
"""
