"""Reaches a site as one caller.

sites.py         a WSGI application, or a base URL; `contrib/` has Django's and Flask's
visitors.py      what is kept for each caller
write_guard.py   stops a GET at its first write to the database
sql_writes.py    which statements write, and which of those any visit may make
browser.py       requests, redirects and cookies
login.py         signing in through the site's own form
navigation.py    opens an address, with all of those
"""
