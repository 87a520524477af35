"""A site with every kind of token. $CLASSES names its default classes; with none, it has no DRF."""

import os

_KNOWN = {
    "basic": "rest_framework.authentication.BasicAuthentication",
    "session": "rest_framework.authentication.SessionAuthentication",
    "remote": "rest_framework.authentication.RemoteUserAuthentication",
    "drf": "rest_framework.authentication.TokenAuthentication",
    "knox": "knox.auth.TokenAuthentication",
    "simplejwt": "rest_framework_simplejwt.authentication.JWTAuthentication",
    "stateless": "rest_framework_simplejwt.authentication.JWTTokenUserAuthentication",
    "toolkit": "oauth2_provider.contrib.rest_framework.OAuth2Authentication",
}
_CLASSES = [_KNOWN.get(n, f"tokensite.classes.{n}") for n in os.environ["CLASSES"].split()]

SECRET_KEY = "only for the tests, and long enough for HS256"
ALLOWED_HOSTS = ["127.0.0.1"]
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "django.contrib.sessions"]
INSTALLED_APPS += ["oauth2_provider"] * (_CLASSES == [] or _KNOWN["toolkit"] in _CLASSES)
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": os.environ["DATABASE"]}}
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
ROOT_URLCONF = "tokensite.urls"
USE_TZ = True
if _CLASSES:
    INSTALLED_APPS += ["rest_framework", "rest_framework.authtoken", "knox"]
    REST_FRAMEWORK = {"DEFAULT_AUTHENTICATION_CLASSES": _CLASSES}
