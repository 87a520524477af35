"""A Django site as a Site for the page tools.

    site.py         sends each request
    sessions.py     gives each caller a real session
    routes.py       lists its routes
    views.py        says which views are never run
    writes.py       tells the write guard what the models know

Keeping hidden models and fields out of its pages:
    hiding.py       watches each request, and judges its response
    findings.py     what one request has read
    queries.py      what its queries select and compare
    admin_hooks.py  the admin's columns, searches and filters
    logs.py         the names that the admin's log has kept
"""
