"""A site's pages and forms as three tools, with no browser. It needs the `pages` extra.

Each part imports only from those below it:

    tools.py      the tools, and setting them up
    finding.py    the search of `find_pages`
    route_patterns.py  the check of the patterns at the start
    sending/      the steps of `submit_form`
    reading/      a response as a tool's result
    browsing/     reaching the site as one caller
    filling/      a form, from the caller's values to the request
    parsing/      a page as plain data
    options.py    what `expose_pages` takes
"""
