"""Fills in a parsed form, and makes its request. There is no I/O here.

choosing.py      which form, and which button or link
fields.py        which field a name or a label means
hints.py         the nearest names, for an error
values.py        the caller's values
versions.py      whether it is still the form that the caller saw
credentials.py   whether it would sign out, or change a password or a second factor
submission.py    the request that a browser would make
"""
