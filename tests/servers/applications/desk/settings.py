"""The shop's data behind caches and single sign-on. $GENERATOR adds APIs, and describes them."""

import os

from shop.settings import DATABASES, SECRET_KEY, STATIC_URL, TEMPLATES, USE_TZ  # noqa: F401

GENERATOR = os.environ.get("GENERATOR")
ALLOWED_HOSTS = ["testserver"]
ROOT_URLCONF = "desk.urls"
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
SESSION_SAVE_EVERY_REQUEST = True
INSTALLED_APPS = [
    *(f"django.contrib.{app}" for app in ("admin", "auth", "contenttypes", "sessions", "messages")),
    "shop",
    *{"spectacular": ["drf_spectacular"], "yasg": ["drf_yasg"]}.get(GENERATOR, []),
]
AUTHENTICATION_BACKENDS = [
    "django.contrib.auth.backends.RemoteUserBackend",
]
MIDDLEWARE = [
    "django.middleware.cache.UpdateCacheMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.auth.middleware.RemoteUserMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "desk.middleware.meddle",
    "desk.middleware.keep_pages",
    "django.middleware.cache.FetchFromCacheMiddleware",
]
REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["rest_framework.authentication.SessionAuthentication"],
    "DEFAULT_PAGINATION_CLASS": "rest_framework.pagination.PageNumberPagination",
    "PAGE_SIZE": 2,
}
if GENERATOR == "spectacular":
    REST_FRAMEWORK["DEFAULT_SCHEMA_CLASS"] = "drf_spectacular.openapi.AutoSchema"
