"""Converts Pydantic objects in results, and recognises database models, which are never sent."""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any, Callable

from mcpgreen.schema.encoders import Encoders, current_encoders, encoder_for
from mcpgreen.schema.hints import read_signature

_MODEL_BASES = {
    "Model": ("django", "peewee", "odmantic", "ormar", "tortoise"),
    "Document": ("beanie", "bunnet", "mongoengine"),
    "RedisModel": ("redis_om", "aredis_om"),
}
_PACKAGES = ("sqlalchemy", *(package for each in _MODEL_BASES.values() for package in each))


def is_database_model(kind: type) -> bool:
    """Whether a class is mapped to a table, even if it is also a dataclass or the like."""
    if hasattr(kind, "_sa_class_manager"):
        return True
    for base in kind.__mro__:
        packages = _MODEL_BASES.get(base.__name__)
        if packages and base.__module__.partition(".")[0] in packages:
            return True
    return False


def dump_pydantic(model: Any, convert: Callable[[Any], Any]) -> Any:
    """Dump as Pydantic does, but leave what has an encoder, or is a database model, as it was."""
    encoders = current_encoders.get()
    if not hasattr(type(model), "model_dump"):
        return _restore_parts(model, model.dict(by_alias=True), encoders)
    has_fallback = encoders and _takes_fallback(type(model).model_dump)
    options = {"fallback": convert} if has_fallback else {}
    dumped = model.model_dump(mode="json", by_alias=True, **options)
    may_hold_models = any(package in sys.modules for package in _PACKAGES)
    return _restore_parts(model, dumped, encoders) if may_hold_models or encoders else dumped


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


def is_pydantic(kind: type) -> bool:
    """Whether a class is a Pydantic model, of either major version."""
    return any(c.__name__ == "BaseModel" and "pydantic" in c.__module__ for c in kind.__mro__)


@lru_cache(64)
def _takes_fallback(model_dump: Any) -> bool:
    return "fallback" in read_signature(model_dump).parameters


def _restore(original: Any, dumped: Any, encoders: Encoders) -> Any:
    """Return `dumped`, with each database model and each value that has an encoder put back."""
    if encoder_for(type(original), encoders) or _is_whole_model(original, dumped):
        return original
    return _restore_parts(original, dumped, encoders)


def _restore_parts(original: Any, dumped: Any, encoders: Encoders) -> Any:
    """Apply `_restore` to each part of `dumped`. What Pydantic left out stays out."""
    if type(dumped) not in (dict, list):
        return dumped
    kind: Any = type(original)
    if getattr(kind, "__pydantic_root_model__", False):
        return _restore(original.root, dumped, () if _serializes(kind, "root") else encoders)
    is_as_long = isinstance(original, Collection) and len(original) == len(dumped)
    if type(dumped) is list:
        pairs = zip(original, dumped) if is_as_long else ()
        return [_restore(*pair, encoders) for pair in pairs] or dumped
    if isinstance(original, Mapping):
        # Pydantic writes keys as text, so they are matched by place unless it left some out.
        return {
            _restore(own, key, encoders): _restore(original.get(own), dumped[key], encoders)
            for own, key in zip(original if is_as_long else dumped, dumped)
        }
    extras = getattr(original, "model_extra", None) if is_pydantic(kind) else None
    restored = dict(dumped)
    for key, name in {**{key: key for key in extras or ()}, **_names_by_key(kind)}.items():
        # Reading a computed field runs it again, so none is read without need.
        if key in dumped and (encoders or type(dumped[key]) in (dict, list)):
            in_force = encoders if encoders and not _serializes(kind, name) else ()
            restored[key] = _restore(getattr(original, name, None), dumped[key], in_force)
    return restored


def _is_whole_model(original: Any, dumped: Any) -> bool:
    """Whether `dumped` has every field of a database model. A chosen subset may be sent."""
    if type(dumped) is not dict or not is_database_model(type(original)):
        return False
    # A field that is annotated with a base class gets only that class's columns.
    for base in filter(is_database_model, type(original).__mro__):
        loaded = {key for key, name in _names_by_key(base).items() if name in vars(original)}
        if loaded and loaded <= dumped.keys():
            return True
    return False


def _names_by_key(kind: type) -> dict[str, str]:
    if is_pydantic(kind):
        return {key: name for name, (key, _) in pydantic_fields(kind).items()}
    fields = getattr(kind, "__pydantic_fields__", {})
    return {
        getattr(fields.get(name), "serialization_alias", None) or name: name
        for name in getattr(kind, "__dataclass_fields__", ())
    }


@lru_cache(1024)
def _serializes(kind: Any, name: str) -> bool:
    """Whether a class has its own serializer for a field, which no encoder may override."""
    decorators = getattr(kind, "__pydantic_decorators__", None)
    if decorators is None:
        return False
    field = getattr(kind, "model_fields", getattr(kind, "__pydantic_fields__", {})).get(name)
    return (
        bool(decorators.model_serializers)
        or any({name, "*"} & set(s.info.fields) for s in decorators.field_serializers.values())
        # As text, since one may stand at any depth, as in `list[Annotated[Card, ...]]`.
        or (field is not None and "Serializer(" in repr([field.metadata, field.annotation]))
    )
