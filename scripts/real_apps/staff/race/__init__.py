"""Measures what a page costs: beside Playwright MCP and the site's own request, and by its size.

pages.py        the jobs' pages, read each way in turn
browser.py      Playwright MCP, signed in
direct.py       the site's own request
memory.py       the memory of a server and all its processes
long_pages.py   pages of 500 kB and 5 MB, and one past the limit
"""
