"""Tool search: four tools that are listed in place of more tools than a model could read.

`tools.py` has the four tools. `find_tools` orders its results with `ranking.py`, which takes its
vocabulary from `words.py`. `describe_tool` shortens a schema with `describing.py`.
"""
