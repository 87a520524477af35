"""A site on $DRIVER, whose every part can be made to wait for a table's lock."""

import os
import sys

if os.environ["DRIVER"] == "psycopg2":
    # Django would otherwise prefer psycopg 3.
    sys.modules["psycopg"] = None
_POSTGRESQL = {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", "USER": "postgres"}
_SQLITE = {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.sqlite3"}

DATABASES = {"default": _SQLITE if os.environ["DRIVER"] == "sqlite3" else _POSTGRESQL}
if "LEGACY" in os.environ:
    # Nothing uses it, and its driver is not installed.
    DATABASES["legacy"] = {"ENGINE": "django.db.backends.oracle"}
ROOT_URLCONF = os.environ.get("URLS", "slow.site")
SECRET_KEY = "x"
ALLOWED_HOSTS = ["*"]
INSTALLED_APPS = [
    *(f"django.contrib.{name}" for name in ("admin", "auth", "contenttypes", "sessions")),
    "rest_framework.authtoken",
    "slow",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
]
REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["rest_framework.authentication.TokenAuthentication"]
}
