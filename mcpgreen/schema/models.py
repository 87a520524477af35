"""Recognises Pydantic's models, and database models, without importing their libraries.

A database model is never sent whole, since it may have a column that nobody meant to share.
"""

from __future__ import annotations

import sys
from functools import lru_cache
from typing import Any, NamedTuple

# The name of a base class of database models, and the packages in which it is one.
_MODEL_BASES = {
    "Model": ("django", "peewee", "odmantic", "ormar", "tortoise"),
    "Document": ("beanie", "bunnet", "mongoengine"),
    "RedisModel": ("redis_om", "aredis_om"),
}
_PACKAGES = {"sqlalchemy"}.union(*_MODEL_BASES.values())


class DumpedField(NamedTuple):
    """A field of a Pydantic model: its key in the model's dump, and its type."""

    key: str
    annotation: Any


def has_database_models() -> bool:
    """Whether the program has imported a library that makes database models."""
    return not sys.modules.keys().isdisjoint(_PACKAGES)


def is_database_model(kind: type) -> bool:
    """Whether a class is mapped to a table, even if it is also a dataclass or the like."""
    # SQLAlchemy can map a class at any time, so that answer is not cached.
    is_mapped = "sqlalchemy" in sys.modules and hasattr(kind, "_sa_class_manager")
    return is_mapped or _has_model_base(kind)


@lru_cache(2048)
def _has_model_base(kind: type) -> bool:
    return any(
        base.__module__.partition(".")[0] in _MODEL_BASES[base.__name__]
        for base in kind.__mro__
        if base.__name__ in _MODEL_BASES
    )


@lru_cache(2048)
def is_pydantic(kind: type) -> bool:
    """Whether a class is a Pydantic model, of either major version."""
    return any(c.__name__ == "BaseModel" and "pydantic" in c.__module__ for c in kind.__mro__)


def is_pydantic_1(kind: type) -> bool:
    """Whether a class is a model or a type, such as `conint()`, of Pydantic 1 or `pydantic.v1`."""
    return any(
        hasattr(base, "__get_validators__") or hasattr(base, "__modify_schema__")
        for base in kind.__mro__
        if base.__module__.partition(".")[0] == "pydantic"
    )


def pydantic_fields(kind: type) -> dict[str, DumpedField]:
    """Return the fields that a Pydantic 2 model's dump includes, by name."""
    fields = {
        name: DumpedField(field.serialization_alias or name, field.annotation)
        for name, field in getattr(kind, "model_fields", {}).items()
        if not field.exclude
    }
    for name, field in getattr(kind, "model_computed_fields", {}).items():
        fields[name] = DumpedField(field.alias or name, field.return_type)
    return fields
