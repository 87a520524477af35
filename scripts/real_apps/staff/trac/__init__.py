"""Trac 1.6, with TracAccountManager's login form: a project's tickets and wiki."""

from real_apps.staff.site import Site


class Trac(Site):
    """The project's site, served in process as a plain WSGI application."""

    name = "trac"
    database = "env/db/trac.db"
    login_path = "/login"

    def flags(self):
        return ["--wsgi", "tracker:application", "--pages", "*", *self.login_flags()]

    def http_command(self, port):
        return [self.program("tracd"), "-s", "-b", "127.0.0.1", "-p", str(port), "env"]


SITE = Trac
