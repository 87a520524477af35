from django.conf import settings
from django.contrib import admin
from django.core.cache import cache
from django.http import JsonResponse
from django.urls import include, path
from django.views.decorators.cache import cache_page
from django.views.decorators.vary import vary_on_cookie, vary_on_headers


def who(request, case):
    return JsonResponse({"user": request.user.username or "visitor"})


def by_session(request, case):
    return JsonResponse(
        {"user": cache.get_or_set(f"me {request.session.session_key}", name(request))}
    )


def name(request):
    return request.user.username or "visitor"


def count(request):
    cache.add("count", 0)
    return JsonResponse({"count": cache.incr("count")})


CACHED = {
    "whole_site": who,
    "cache_page": cache_page(60)(who),
    "on_cookie": cache_page(60)(vary_on_cookie(who)),
    "on_header": cache_page(60)(vary_on_headers("Authorization")(who)),
    "own_cache": who,
    "own_dict": who,
    "by_session": by_session,
}
urlpatterns = [
    path("admin/", admin.site.urls),
    path("count/", count),
    *(path(f"{key}/<case>/", view) for key, view in CACHED.items()),
]
if settings.GENERATOR:
    urlpatterns.append(path("api/", include("desk.apis")))
