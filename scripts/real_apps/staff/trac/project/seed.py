"""Makes up a project: 120 tickets, Trac's own wiki pages and three more."""

import io
import os
import sys
from datetime import datetime, timedelta, timezone
from importlib.resources import files

from acct_mgr.api import AccountManager
from trac.attachment import Attachment
from trac.env import Environment
from trac.loader import load_components
from trac.perm import PermissionSystem
from trac.ticket.model import Ticket
from trac.wiki.admin import WikiAdmin
from trac.wiki.model import WikiPage

OPTIONS = [
    ("project", "name", "Webshop"),
    ("trac", "database", "sqlite:db/trac.db"),
    ("components", "trac.web.auth.LoginModule", "disabled"),
    *(
        ("components", f"acct_mgr.{name}.*", "enabled")
        for name in ("api", "db", "model", "pwhash", "web_ui")
    ),
    ("account-manager", "password_store", "SessionStore"),
    ("account-manager", "hash_method", "HtDigestHashMethod"),
]
username, password = sys.argv[1:]
env = Environment(os.path.abspath("env"), create=True, options=OPTIONS)
load_components(env)
AccountManager(env).set_password(username, password)
PermissionSystem(env).grant_permission(username, "TRAC_ADMIN")
WikiAdmin(env).load_pages(str(files("trac.wiki") / "default-pages"))

START = datetime(2025, 1, 6, 9, tzinfo=timezone.utc)
PARTS = "Basket Checkout Search Invoice Catalogue Newsletter Profile Wishlist Returns Voucher"
FAULTS = (
    *("is slow", "loses accents", "times out", "shows the wrong total", "needs a print view"),
    *("breaks on phones", "lacks a title", "logs too much", "ignores the language"),
    *("has a dead link", "needs paging", "rounds badly"),
)
for n in range(1, 121):
    ticket = Ticket(env)
    closed = n % 4 == 0
    ticket.populate(
        {
            "summary": f"{PARTS.split()[(n - 1) // 12]} {FAULTS[(n - 1) % 12]}",
            # A browser sends each newline as CRLF, so that is how a ticket has them.
            "description": "Seen on the live site.\r\n\r\n * Open the page\r\n * Wait",
            "reporter": ("ann", "ben", "cleo")[n % 3],
            "owner": ("dev", "eva", "finn", "gita", "hugo")[n % 5],
            "type": "enhancement" if n % 6 == 5 else "defect",
            "priority": "blocker" if n in (27, 40, 86) else ("major", "minor")[n % 2],
            "component": f"component{n % 2 + 1}",
            "milestone": f"milestone{n % 3 + 1}",
            "version": "1.0",
            "status": "closed" if closed else "new",
            "resolution": "fixed" if closed else "",
        }
    )
    ticket.insert(START + timedelta(days=n))
ticket = Ticket(env, 31)
ticket["priority"] = "critical"
ticket.save_changes("gita", "A large customer has complained.", START + timedelta(days=40))
log = b"10:02 INFO started\n10:03 ERROR gateway refused with code PX-4471\n10:04 INFO stopped\n"
Attachment(env, "ticket", 15).insert("gateway.log", io.BytesIO(log), len(log))

for name, text in (
    ("OnCall", "= On call =\n\n||Week 1||dev||\n||Week 2||eva||\n||Week 3||finn||\n"),
    ("ReleaseSteps", "= Release steps =\n\n 1. Run the tests\n 1. Tag the release\n"),
    ("OldServers", "= Old servers =\n\nNone is left.\n"),
):
    page = WikiPage(env, name)
    page.text = text
    page.save("ann", "First version")
env.shutdown()
