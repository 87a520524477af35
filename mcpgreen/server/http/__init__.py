"""Streamable HTTP as a WSGI application.

A request passes through these modules, in this order:

    app             The WSGI application, which starts and stops a service in each process
    origins         Checks Host and Origin
    bearer          Finds who is calling, or sends a challenge
    handler         Does what POST, GET and DELETE mean, in a session from `sessions`
    exchange        Carries the call's frames to the response

`wsgi_servers`, `sockets`, `capacity` and `stopping` fit the application to the WSGI server that
runs it. `timeouts` and `fairness` keep one client from holding up the others.
`standalone` is the server of `mcpgreen-serve --http`, and `idle` makes room in it.
"""
