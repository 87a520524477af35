"""A site whose middleware redirects. Each of its arguments turns one such thing on."""

import sys
from importlib.util import find_spec

import django
from django.conf import settings
from django.http import HttpResponseRedirect, JsonResponse

written = []
CASES = set(sys.argv[1:])
ORIGIN = "https://www.example.com"


def canonical_host(get_response):
    def middleware(request):
        if "canonical" in CASES and not request.build_absolute_uri().startswith(ORIGIN):
            return HttpResponseRedirect(ORIGIN + request.get_full_path())
        return get_response(request)

    return middleware


def staff_rules(get_response):
    def middleware(request):
        if request.method == "POST" and "taken" in request.GET:
            written.append(request.body)
            status, _, place = request.GET["taken"].partition(" ")
            location = f"{place}?{request.META['QUERY_STRING']}"
            return HttpResponseRedirect(location, status=int(status))
        if "profile" in CASES and request.path.startswith("/en/"):
            return HttpResponseRedirect("/de/" + request.get_full_path()[4:])
        if "cookie" in CASES and "seen" not in request.COOKIES:
            response = HttpResponseRedirect(request.get_full_path())
            response.set_cookie("seen", "1")
            return response
        if "loop" in CASES:
            return HttpResponseRedirect(request.get_full_path())
        if "expired" in CASES and "password" not in request.path:
            return HttpResponseRedirect("/en/admin/password_change/?ticket=hunter2")
        return get_response(request)

    return middleware


context = ["django.contrib.auth.context_processors.auth"]
settings.configure(
    ROOT_URLCONF=__name__,
    SECRET_KEY="x",
    STATIC_URL="/static/",
    ALLOWED_HOSTS=["example.com", "www.example.com", "shop.example.com", "*"],
    LANGUAGE_CODE="en-us",
    PREPEND_WWW="www" in CASES,
    SECURE_SSL_REDIRECT="ssl" in CASES,
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.sqlite3"}},
    INSTALLED_APPS=[
        f"django.contrib.{name}" for name in ("admin", "auth", "contenttypes", "sessions")
    ],
    MIDDLEWARE=[
        "django.middleware.security.SecurityMiddleware",
        f"{__name__}.canonical_host",
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.locale.LocaleMiddleware",
        "django.middleware.common.CommonMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
        f"{__name__}.staff_rules",
    ],
    TEMPLATES=[
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "APP_DIRS": True,
            "OPTIONS": {"context_processors": context},
        }
    ],
)
django.setup()


def notes(request):
    if b"private" in request.body:
        return HttpResponseRedirect(f"/door/?next={request.path}")
    if request.method == "POST":
        written.append(request.body)
        return HttpResponseRedirect(request.path)
    return JsonResponse({"user": request.user.username, "q": request.GET.get("q")})


def _urls():
    from django.conf.urls.i18n import i18n_patterns
    from django.contrib import admin
    from django.urls import path

    urls = [path("admin/", admin.site.urls), path("notes/", notes)]
    if find_spec("ninja"):
        from ninja import NinjaAPI

        api = NinjaAPI()
        api.get("/me", operation_id="me")(lambda request: {"user": request.user.username})
        urls.append(path("api/", api.urls))
    return i18n_patterns(*urls, prefix_default_language="unprefixed" not in CASES)


def fill():
    from django.contrib.auth.models import Group, User
    from django.core.management import call_command

    call_command("migrate", verbosity=0)
    User.objects.create(username="ann", is_staff=True, is_superuser=True)
    Group.objects.create(name="Clerks")


urlpatterns = _urls()
