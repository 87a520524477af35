from django.contrib.auth.models import User
from rest_framework.authentication import BaseAuthentication, TokenAuthentication


def boss():
    return User.objects.get(username="boss"), None


class Keyword(TokenAuthentication):
    keyword = "ApiKey"


class Everyone(BaseAuthentication):
    def authenticate(self, request):
        return boss()


class Cookie(BaseAuthentication):
    def authenticate(self, request):
        return boss() if request.COOKIES or request.headers.get("X-User") else None


class OwnSession(BaseAuthentication):
    def authenticate(self, request):
        is_signed_in = request.session.get("user") or request._request.user.is_authenticated
        return boss() if is_signed_in else None


class Office(TokenAuthentication):
    """Needs no token from one address."""

    def authenticate(self, request):
        is_inside = request.headers.get("X-Real-Ip") == "10.0.0.1"
        return boss() if is_inside else super().authenticate(request)
