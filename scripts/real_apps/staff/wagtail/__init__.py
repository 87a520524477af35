"""Wagtail: a museum's site, made by `wagtail start`, with an app of ordinary models."""

from real_apps.staff.site import USERNAME, Site

LOCAL_SETTINGS = """from .base import INSTALLED_APPS

INSTALLED_APPS = [*INSTALLED_APPS, "museum"]
MAILERS = {"default": {"BACKEND": "django.core.mail.backends.locmem.EmailBackend"}}
WAGTAIL_ENABLE_UPDATE_CHECK = False
WAGTAIL_GRAVATAR_PROVIDER_URL = None
"""


class Wagtail(Site):
    """The museum's site, served in process."""

    name = "wagtail"
    login_path = "/admin/login/"

    def seed(self, folder):
        self.run(folder, "wagtail", "start", "mysite", ".")
        (folder / "mysite/settings/local.py").write_text(LOCAL_SETTINGS)
        self.run(folder, "python", "manage.py", "makemigrations", "museum")
        super().seed(folder)

    def flags(self):
        pages = ["--pages", "/admin/*", "--pages", "/documents/*"]
        # The page editor makes a row there the first time that someone opens it.
        writable = ["--writable-table", "wagtailcore_pagesubscription"]
        return ["--django", "mysite.settings.dev", *pages, *writable, "--user", USERNAME]

    def http_command(self, port):
        return [self.program("python"), "manage.py", "runserver", f"127.0.0.1:{port}", "--noreload"]


SITE = Wagtail
