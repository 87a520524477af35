"""Recognises Pydantic models, and database models, which are never sent."""

from __future__ import annotations

import sys
from functools import lru_cache
from typing import Any

_MODEL_BASES = {
    "Model": ("django", "peewee", "odmantic", "ormar", "tortoise"),
    "Document": ("beanie", "bunnet", "mongoengine"),
    "RedisModel": ("redis_om", "aredis_om"),
}
_PACKAGES = {"sqlalchemy", *(package for each in _MODEL_BASES.values() for package in each)}


def has_database_models() -> bool:
    """Whether the program has imported a library that makes database models."""
    return not sys.modules.keys().isdisjoint(_PACKAGES)


def is_database_model(kind: type) -> bool:
    """Whether a class is mapped to a table, even if it is also a dataclass or the like."""
    # SQLAlchemy can map a class at any time, so that answer is not kept.
    return hasattr(kind, "_sa_class_manager") or _has_model_base(kind)


@lru_cache(2048)
def _has_model_base(kind: type) -> bool:
    for base in kind.__mro__:
        packages = _MODEL_BASES.get(base.__name__)
        if packages and base.__module__.partition(".")[0] in packages:
            return True
    return False


@lru_cache(2048)
def is_pydantic(kind: type) -> bool:
    """Whether a class is a Pydantic model, of either major version."""
    return any(c.__name__ == "BaseModel" and "pydantic" in c.__module__ for c in kind.__mro__)


def pydantic_fields(kind: Any) -> dict[str, tuple[str, Any]]:
    """Return the key and the annotation of each field that a model's dump includes."""
    if not hasattr(kind, "model_fields"):
        return {name: (f.alias, f.outer_type_) for name, f in kind.__fields__.items()}
    fields = {name: field for name, field in kind.model_fields.items() if not field.exclude}
    computed = getattr(kind, "model_computed_fields", {})
    return {
        **{n: (f.serialization_alias or n, f.annotation) for n, f in fields.items()},
        **{n: (f.alias or n, f.return_type) for n, f in computed.items()},
    }
