"""A small site. $GENERATOR says what describes its API, and $SHOP where its data is."""

import os

GENERATOR = os.environ.get("GENERATOR", "plain")
SECRET_KEY = "only for tests"
ALLOWED_HOSTS = [".shop.example.com"]
SECURE_SSL_REDIRECT = True
ROOT_URLCONF = "shop.urls"
STATIC_URL = "/static/"
USE_TZ = True
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": os.environ["SHOP"],
        "ATOMIC_REQUESTS": True,
    }
}
INSTALLED_APPS = [
    *(f"django.contrib.{app}" for app in ("admin", "auth", "contenttypes", "sessions", "messages")),
    "rest_framework",
    "shop",
    *{"spectacular": ["drf_spectacular"], "yasg": ["drf_yasg"]}.get(GENERATOR, []),
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "shop.access.audit",
]
_PROCESSORS = [
    "django.template.context_processors.request",
    "django.contrib.auth.context_processors.auth",
    "django.contrib.messages.context_processors.messages",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {"context_processors": _PROCESSORS},
    }
]
REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["shop.access.KeyAuthentication"],
    "DEFAULT_PERMISSION_CLASSES": ["shop.access.MayWrite"],
    "DEFAULT_FILTER_BACKENDS": ["django_filters.rest_framework.DjangoFilterBackend"],
}
if GENERATOR == "spectacular":
    REST_FRAMEWORK["DEFAULT_SCHEMA_CLASS"] = "drf_spectacular.openapi.AutoSchema"
if "VERSIONS" in os.environ:
    REST_FRAMEWORK["DEFAULT_VERSIONING_CLASS"] = "rest_framework.versioning.URLPathVersioning"
    REST_FRAMEWORK["ALLOWED_VERSIONS"] = ["v1", "v2"]
