"""django-oscar 3.1 on Django 3.2: a bookshop's dashboard, and Django's admin."""

from real_apps.staff.site import USERNAME, Site


class Oscar(Site):
    """The shop, served in process."""

    name = "oscar"
    login_path = "/dashboard/login/"

    def flags(self):
        pages = ["--pages", "/dashboard/*", "--pages", "/admin/*"]
        return ["--django", "shop_settings", "--admin", *pages, "--user", USERNAME]

    def http_command(self, port):
        command = [self.program("python"), "-m", "django", "runserver", f"127.0.0.1:{port}"]
        return [*command, "--settings", "shop_settings", "--noreload", "--insecure"]


SITE = Oscar
