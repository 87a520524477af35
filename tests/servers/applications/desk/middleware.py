from django.contrib import auth
from django.contrib.auth.models import User
from django.core.cache import cache
from django.http import JsonResponse

pages = {}


def meddle(get_response):
    def middleware(request):
        request.passed_middleware = True
        request.tenant = request.GET.get("tenant")
        if "logged" in request.GET:
            request.GET.dict()
        how = request.GET.get("meddle")
        if how in ("sign_out", "sign_out_and_answer"):
            auth.logout(request)
        if how == "sign_out_and_answer":
            return JsonResponse({"user": "visitor"})
        if how == "swap":
            request.user = User.objects.get(username="bob")
        return get_response(request)

    return middleware


def keep_pages(get_response):
    """Two caches of the site's own making: one in Django's cache, and one that is not."""

    def middleware(request):
        if "own_cache" in request.path:
            return cache.get_or_set(request.path, lambda: get_response(request))
        if "own_dict" not in request.path:
            return get_response(request)
        key = (request.path, request.COOKIES.get("sessionid"))
        return pages.get(key) or pages.setdefault(key, get_response(request))

    return middleware
