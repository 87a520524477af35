"""Decides which of a site's models and fields the admin's tools keep from the caller.

What is hidden is never shown, and is never compared either: a filter, a search or an ordering by a
secret would give it away a letter at a time.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, Callable

from django.contrib.auth.base_user import AbstractBaseUser
from django.core.exceptions import FieldDoesNotExist
from django.db import models
from django.db.models.expressions import Col
from django.db.models.sql import Query

from mcpgreen.expose.patterns import Patterns
from mcpgreen.expose.secrets import NAMING_FIELDS
from mcpgreen.schema.secret_names import is_secret_name, words_of

# Classes by their dotted paths. Whatever derives from one holds credentials too.
_CREDENTIAL_MODELS = (
    # Sessions
    "django.contrib.sessions.*",
    "allauth.usersessions.*",
    "user_sessions.*",
    # API tokens and keys
    "durin.models.AuthToken",
    "knox.*",
    "ninja_apikey.*",
    "ninja_jwt.*",
    "rest_framework.authtoken.*",
    "rest_framework_api_key.*",
    "rest_framework_simplejwt.*",
    "tastypie.models.ApiKey",
    # Second factors
    "allauth.mfa.*",
    "django_otp.models.Device",
    "django_otp.plugins.*",
    "django_otp_webauthn.*",
    "mfa.models.User_Keys",
    "otp_yubikey.*",
    "passkeys.models.UserPasskey",
    "trench.models.MFAMethod",
    # OAuth and OpenID
    "allauth.idp.*",
    "allauth.socialaccount.models.SocialApp",
    "allauth.socialaccount.models.SocialToken",
    "allauth.socialaccount.providers.openid.*",
    "oauth2_provider.*",
    "oidc_provider.*",
    "social_django.*",
    # Links and codes that sign someone in
    "allauth.account.models.EmailConfirmation",
    "django_rest_passwordreset.*",
    "drfpasswordless.*",
    "invitations.base_invitation.*",
    "magiclink.models.MagicLink",
)
# Whatever their names, these only tell about a secret, as `token_sent` does.
_NEVER_SECRET_FIELDS = (
    models.BooleanField,
    models.DateField,
    models.DecimalField,
    models.DurationField,
    models.FloatField,
    models.TimeField,
)
# In a model such as ApiToken, a field with one of these names is the thing itself.
_CONTENT_FIELDS = ("code", "content", "data", "digest", "hash", "key", "text", "uuid", "value")
_MIN_SECRET_KEY_LENGTH = 20


class SecretPolicy:
    """Hides credentials, fields that are named as secrets, and the models that `exclude` names.

    `show` lifts the first two, for a model or for `app.model.field`. A pattern that fits a model
    fits its proxies and subclasses.
    """

    def __init__(self, exclude: Patterns, show: Patterns) -> None:
        self._exclude = exclude
        self._show = show
        # These are asked for every cell, and only of the site's own models and names.
        self.hides_model: Callable[[Any], bool] = cache(self._hides_model)
        self.hides_field: Callable[[Any, Any], bool] = cache(self._hides_field)
        self.shows: Callable[[Any, str], bool] = cache(self._shows)
        self.excludes: Callable[[Any], bool] = cache(self._excludes)
        self.holds_secret: Callable[[Any, Any], bool] = cache(self._holds_secret)
        self.naming_fields: Callable[[Any, Any], list[str]] = cache(self._naming_fields)
        self.hidden_fields: Callable[[Any], list[Any]] = cache(self._hidden_fields)

    def match_patterns(self, model: Any, names: Iterable[str] = ()) -> None:
        """Try the patterns on a model, its fields and further `names`, before they are checked."""
        self._exclude.matches(*_labels_of(model))
        self._show.matches(*_labels_of(model))
        if self._show:
            for name in {*names, *(field.name for field in _fields_of(model))}:
                self.shows(model, name)

    def _shows(self, model: Any, name: str) -> bool:
        """Whether `show` names this field or column, or its whole model."""
        labels = _labels_of(model)
        return self._show.matches(*labels, *(f"{label}.{name}" for label in labels))

    def _excludes(self, model: Any) -> bool:
        """Whether the operator has left a model out."""
        return self._exclude.matches(*_labels_of(model))

    def _hides_model(self, model: Any) -> bool:
        """Whether a model is excluded, or holds credentials and `show` names none of its fields."""
        if self.excludes(model):
            return True
        if not _is_credential(model):
            return False
        return not any(self.shows(model, field.name) for field in _fields_of(model))

    def _hides_field(self, model: Any, field: Any) -> bool:
        """Whether the value that a field has in `model` is hidden. A relation's is its key."""
        if self.hides_model(model):
            return True
        if field.is_relation:
            related = field.related_model
            if related is None:
                return False
            target = field.target_field if isinstance(field, models.ForeignKey) else None
            if field.concrete and field.remote_field.parent_link:
                return self.hides_field(model, target)
            return self.hides_field(related, target or related._meta.pk)
        return self.holds_secret(model, field)

    def _hidden_fields(self, model: Any) -> list[Any]:
        """Return the fields of a model that are hidden in every record."""
        return [field for field in model._meta.concrete_fields if self.hides_field(model, field)]

    def _holds_secret(self, model: Any, field: Any) -> bool:
        """Whether a field that is no relation holds a secret, be its model hidden or not."""
        if field.name == "password" and issubclass(model, AbstractBaseUser):
            return True
        return _holds_a_secret(model, field) and not self.shows(model, field.name)

    def may_hide(self, model: Any, field: Any) -> bool:
        """Whether a field's value, or a part of it, is hidden in any record."""
        depends_on_record = is_json(field) or self.naming_fields(model, field)
        return bool(depends_on_record or self.hides_field(model, field))

    def hides_value(self, record: Any, field: Any) -> bool:
        """Whether one record's value is hidden, as that of a setting named "smtp_password" is."""
        model = type(record)
        if self.hides_field(model, field):
            return True
        naming = self.naming_fields(model, field)
        return bool(naming) and any(is_secret_name(str(getattr(record, each))) for each in naming)

    def _naming_fields(self, model: Any, field: Any) -> list[str]:
        """Name the fields that say in each record what `field` holds, as `key` does of `value`."""
        if field.name != "value" or self.shows(model, "value"):
            return []
        return [each.name for each in _fields_of(model) if each.name in NAMING_FIELDS]

    def can_compare(self, model: Any, path: str) -> bool:
        """Whether to filter or search by a path such as `owner__email` gives no secret away."""
        parts = path.split("__")
        for index, part in enumerate(parts):
            field = model._meta.pk if part == "pk" else field_of(model, part)
            if field is None:
                # A lookup on a relation compares its key. Anything else is an annotation.
                return index == 0 or not self.hides_field(model, model._meta.pk)
            if field.related_model is None:
                keys = [key for key in parts[index + 1 :] if not field.get_lookup(key)]
                return self._can_compare_field(model, field, keys)
            if self.hides_model(field.related_model):
                return False
            if index == len(parts) - 1:
                return not self.hides_field(model, field)
            model = field.related_model
        return True

    def searchable(self, model: Any, search_fields: Iterable[Any]) -> list[Any]:
        """Return those of a ModelAdmin's `search_fields` that hold no secret."""
        return [each for each in search_fields if self.can_compare(model, str(each).lstrip("^=@"))]

    def secrets_in(self, model: Any, expression: Any) -> Counter[Any]:
        """Count the fields with secrets in a resolved expression, or in a query's conditions."""
        found: Counter[Any] = Counter()
        for field, keys in columns_in(expression, []):
            # A proxy's columns are those of its parent, which a pattern may not fit.
            owner = model if issubclass(model, field.model) else field.model
            if not self._can_compare_field(owner, field, keys):
                found[field] += 1
        return found

    def _can_compare_field(self, model: Any, field: Any, keys: list[str]) -> bool:
        """Whether a field, or the part of its JSON at `keys`, holds a secret in no record."""
        if self.hides_field(model, field):
            return False
        if is_json(field) and not self.shows(model, field.name):
            # Any part of it may be a secret, which comparisons would spell out letter by letter.
            return bool(keys) and not any(map(is_secret_name, keys))
        for naming in self.naming_fields(model, field):
            names = model._default_manager.order_by().values_list(naming, flat=True).distinct()
            if any(is_secret_name(str(name)) for name in names):
                return False
        return True


def field_of(model: Any, name: Any) -> Any:
    """Return the field of that name of a model or a record, or None."""
    try:
        return model._meta.get_field(name)
    except FieldDoesNotExist:
        return None


def is_json(field: Any) -> bool:
    """Whether a field holds nested data. Packages have their own, under the same names."""
    return any(each.__name__ in ("JSONField", "HStoreField") for each in type(field).__mro__)


def _labels_of(model: Any) -> list[str]:
    """Return the labels of a model, and of those that it is a proxy, subclass or history of."""
    classes = [each for each in _lineage(model) if hasattr(each, "_meta")]
    return [each._meta.label for each in classes if not getattr(each._meta, "abstract", False)]


def _lineage(model: Any) -> tuple[Any, ...]:
    """Return a model's classes, and those of any model whose history it is."""
    # django-simple-history keeps a model's old values in another, which names the first.
    original = getattr(model, "instance_type", None)
    return (*model.__mro__, *getattr(original, "__mro__", ()))


def _fields_of(model: Any) -> Any:
    # Some packages register a class that only looks like a model.
    return getattr(model._meta, "fields", ())


def _is_credential(model: Any) -> bool:
    paths = [f"{each.__module__}.{each.__name__}" for each in _lineage(model)]
    return any(fnmatchcase(path, pattern) for path in paths for pattern in _CREDENTIAL_MODELS)


def _holds_a_secret(model: Any, field: Any) -> bool:
    """Judge a field that is no relation by its type, its name and its model's name."""
    if isinstance(field, _NEVER_SECRET_FIELDS) or field.choices:
        return False
    if is_secret_name(field.name):
        return True
    if isinstance(field, models.IntegerField):
        return False
    if _is_credential(model):
        # Its secrets have any names, such as `code` and `jti`.
        return True
    if field.name not in _CONTENT_FIELDS:
        return False
    if any(is_secret_name(each.__name__) for each in _lineage(model)):
        return True
    if field.name != "key":
        return words_of(model.__name__) == ["key"]
    # A bare `key` is a secret unless it looks like a name: short, a slug, or beside a value.
    is_short = field.max_length is not None and field.max_length < _MIN_SECRET_KEY_LENGTH
    has_value = any(each.name == "value" for each in _fields_of(model))
    return not (is_short or has_value or isinstance(field, models.SlugField))


def columns_in(node: Any, keys: list[str]) -> Iterator[tuple[Any, list[str]]]:
    """Yield each field that an expression reads, with the keys that it follows into JSON."""
    if isinstance(node, Col):
        yield node.target, keys
        return
    if isinstance(node, Query):
        parts = [node.where, *node.select, *node.annotations.values()]
    elif hasattr(node, "get_source_expressions"):
        parts = node.get_source_expressions()
    else:
        return
    inner_keys = [node.key_name, *keys] if hasattr(node, "key_name") else []
    for part in parts:
        yield from columns_in(part, inner_keys)
