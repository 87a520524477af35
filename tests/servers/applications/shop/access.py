from rest_framework.authentication import BaseAuthentication, TokenAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.permissions import SAFE_METHODS, IsAuthenticated

from shop.models import Key, Visit


def audit(get_response):
    def middleware(request):
        request.passed_middleware = True
        response = get_response(request)
        where = request.build_absolute_uri(request.path)
        Visit.objects.create(said=f"{request.user} {request.method} {where} {response.status_code}")
        return response

    return middleware


def key_of(token):
    return Key.objects.filter(text=token).first()


def user_of(token):
    key = key_of(token)
    return key and key.user


def user_of_another_issuers(token):
    return user_of(token.removeprefix("sso-"))


def name_of(token):
    key = key_of(token)
    return key and {"sub": key.user.username}


def user_named(claims):
    return Key.objects.filter(user__username=claims["sub"]).first().user


def is_ann(ctx):
    return ctx.principal.username == "ann"


class Machine(BaseAuthentication):
    def authenticate(self, request):
        return None


class KeyAuthentication(TokenAuthentication):
    def authenticate(self, request):
        found = super().authenticate(request)
        if found and found[1].text.endswith("-gets") and request.method != "GET":
            raise AuthenticationFailed("Invalid token.")
        if found and found[1].text.endswith("-old"):
            raise AuthenticationFailed("This key has expired.")
        return found

    def authenticate_credentials(self, text):
        if (key := key_of(text)) is None:
            raise AuthenticationFailed("Invalid token.")
        return key.user, key


class MayWrite(IsAuthenticated):
    message = "This key may only read."

    def has_permission(self, request, view):
        is_read_only = isinstance(request.auth, Key) and not request.auth.may_write
        may = request.method in SAFE_METHODS or not is_read_only
        return may and super().has_permission(request, view)


def pair_of(token):
    key = key_of(token)
    return key and (key.user, key)
