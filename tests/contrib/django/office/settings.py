"""A site with the real packages that store credentials. $OFFICE says where its data is."""

import os

SECRET_KEY = "only for tests"
ALLOWED_HOSTS = ["office.example.com"]
ROOT_URLCONF = "office.urls"
STATIC_URL = "/static/"
USE_TZ = True
TIME_ZONE = "Europe/Paris"
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": os.environ["OFFICE"]}}
INSTALLED_APPS = [
    *(f"django.contrib.{app}" for app in ("admin", "auth", "contenttypes", "sessions", "messages")),
    "rest_framework.authtoken",
    "rest_framework_simplejwt.token_blacklist",
    "knox",
    "oauth2_provider",
    "django_otp",
    "django_otp.plugins.otp_static",
    "django_otp.plugins.otp_totp",
    "office",
]
# Tables are made straight from the models, which is quicker.
MIGRATION_MODULES = {app.rpartition(".")[2]: None for app in INSTALLED_APPS}
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
_PROCESSORS = [
    "django.template.context_processors.request",
    "django.contrib.auth.context_processors.auth",
    "django.contrib.messages.context_processors.messages",
]
_TEMPLATES = {
    "report.html": '{% extends "admin/change_list.html" %}'
    "{% block result_list %}Total: {{ total }}{% endblock %}",
    "banner.html": '{% extends "admin/change_list.html" %}'
    "{% block result_list %}Welcome {{ block.super }}{% endblock %}",
}
_LOADERS = [
    ("django.template.loaders.locmem.Loader", _TEMPLATES),
    "django.template.loaders.app_directories.Loader",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "OPTIONS": {"context_processors": _PROCESSORS, "loaders": _LOADERS},
    }
]
