"""Flask-AppBuilder, with Flask-Login and SQLAlchemy: a firm's customers and invoices."""

from real_apps.staff.site import Site


class AppBuilder(Site):
    """The firm's site, served in process."""

    name = "appbuilder"
    login_path = "/login/"

    def flags(self):
        return ["--flask", "crm:app", "--pages", "*", "--user", "1"]

    def http_command(self, port):
        return [self.program("flask"), "--app", "crm", "run", "--port", str(port)]


SITE = AppBuilder
