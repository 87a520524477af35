"""Makes the site's users, and prints their tokens."""

import json
from datetime import timedelta

import django
from django.core.management import call_command
from django.utils import timezone


def fill():
    from django.contrib.auth.models import User
    from knox.models import AuthToken
    from oauth2_provider.models import AccessToken
    from rest_framework.authtoken.models import Token
    from rest_framework_simplejwt.tokens import AccessToken as Jwt

    def toolkit(name, user, scope="read write", hours=1, resource=None):
        expires = timezone.now() + timedelta(hours=hours)
        bound = {"resource": [resource]} if resource and hasattr(AccessToken, "resource") else {}
        AccessToken.objects.create(user=user, token=name, scope=scope, expires=expires, **bound)
        return name

    tokens = {}
    for name in ("boss", "gone", "leaving", "clerk"):
        user = User.objects.create_user(name, f"{name}@example.com", "sesame")
        tokens[name] = {
            "drf": Token.objects.create(user=user).key,
            "knox": AuthToken.objects.create(user)[1],
            "simplejwt": str(Jwt.for_user(user)),
            "toolkit": toolkit(f"toolkit-{name}", user),
        }
    User.objects.filter(username="gone").update(is_active=False)
    toolkit("read-only", user, "read")
    root = User.objects.create_superuser("root", "", None)
    toolkit("roots-for-any", root, "read")
    toolkit("roots-for-mcp", root, "read", resource="https://shop.example/mcp")
    toolkit("expired", user, hours=-1)
    toolkit("of-no-user", None)
    toolkit("for-mcp", user, resource="https://shop.example/mcp")
    toolkit("for-another", user, resource="https://other.example/mcp")
    return tokens


django.setup()
call_command("migrate", verbosity=0)
print(json.dumps(fill()))
