from django.contrib.auth.models import User


def verify(token):
    """Accept a token such as "ann", or "ann.read" for one with a scope."""
    name, *scopes = token.split(".")
    return {"name": name, "scope": " ".join(scopes)}


def user_of(principal):
    return User.objects.get(username=principal["name"])
