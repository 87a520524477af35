"""A site's pages and forms as three tools, with no browser. It needs the `pages` extra.

Reaching a site:
    options.py      what `expose_pages` takes
    sites.py        a WSGI application, or a base URL; `contrib/` has Django's and Flask's
    addresses.py    which addresses are the site's, and which of those are served
    visitors.py     what is kept for each caller
    browser.py      requests, redirects and cookies
    login.py        signing in through the site's own form
    navigation.py   opens an address, with all of those
    write_guard.py  stops a GET at its first write to the database

Reading a page:
    document.py     its bytes as a tree
    forms.py        its forms, as plain data
    formsets.py     the rows that can be added to one
    messages.py     what the site says of the last request, and each field's errors
    menus.py        what every page repeats
    privacy.py      what is blanked
    markdown.py     all of that as text; `controls.py` writes the fields, and `tables.py` the tables
    excerpts.py     the part that `find` and `offset` ask for
    results.py      a response as a tool's result

Sending a form:
    choosing.py     which form, and which button or link
    filling.py      the caller's values
    versions.py     whether it is still the form that the caller saw
    scripted.py     whether only a script could send it
    submission.py   the request that a browser would make
    submitting.py   those steps in order, and the outcome

`tools.py` has the tools, and `finding.py` the search of `find_pages`.
"""
