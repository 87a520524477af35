"""The WSGI file that Trac's manual tells deployers to write."""

import os

import trac.web.main

os.environ["TRAC_ENV"] = os.path.join(os.path.dirname(os.path.abspath(__file__)), "env")
application = trac.web.main.dispatch_request
