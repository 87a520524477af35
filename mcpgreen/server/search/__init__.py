"""Tool search: four tools that are listed in place of more tools than a model could read.

`tools.py` has the four tools. `find_tools` searches with `index.py`, which takes its scores from
`ranking.py`, and that its English from `words.py`. `describe_tool` shortens a schema with
`describing.py`.
"""
