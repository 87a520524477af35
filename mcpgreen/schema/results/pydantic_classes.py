"""What the class of a Pydantic model or of a dataclass tells of its dump."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

from mcpgreen.schema.encoders import Unencodable
from mcpgreen.schema.models import is_pydantic, is_pydantic_1, pydantic_fields


class DumpedFields(NamedTuple):
    """Where the parts of a class's dump come from."""

    # The names of the fields that are dumped as they are stored.
    stored: list[str]
    # The keys in the dump that a serializer writes, and those of computed fields.
    serialized: list[str]
    computed: list[str]


@lru_cache(2048)
def has_own_dump(kind: Any) -> bool:
    """Whether a class is a Pydantic model, or a Pydantic dataclass with code for its dump."""
    if is_pydantic(kind):
        return True
    if not (hasattr(kind, "__pydantic_decorators__") and hasattr(kind, "__dataclass_fields__")):
        return False
    fields = dumped_fields(kind)
    return bool(fields.serialized or fields.computed)


def private_fields(kind: Any) -> set[str]:
    """Name the fields of a dataclass that never go out, though Pydantic would dump them."""
    return {name for name in getattr(kind, "__dataclass_fields__", ()) if name.startswith("_")}


@lru_cache(2048)
def dumped_fields(kind: Any) -> DumpedFields:
    """Sort the fields of a class's dump, or raise Unencodable if it cannot be dumped safely."""
    computed = getattr(getattr(kind, "__pydantic_decorators__", None), "computed_fields", ())
    fields = DumpedFields([], [], [])
    for key, name in names_by_key(kind).items():
        if has_serializer(kind, name):
            fields.serialized.append(key)
        elif name in computed:
            fields.computed.append(key)
        else:
            fields.stored.append(name)
    return fields


@lru_cache(2048)
def names_by_key(kind: Any) -> dict[str, str]:
    """Return the name of the field behind each key of a dump.

    Raises Unencodable if the class cannot be dumped safely.
    """
    if is_pydantic_1(kind):
        raise Unencodable(
            f"{kind.__qualname__} is a Pydantic 1 model. Use Pydantic 2, return its .dict(), or "
            "add a server.encoder for it."
        )
    if is_pydantic(kind):
        keys = {name: field.key for name, field in pydantic_fields(kind).items()}
    else:
        fields = getattr(kind, "__pydantic_fields__", {})
        decorators = getattr(kind, "__pydantic_decorators__", None)
        keys = {
            name: getattr(fields.get(name), "serialization_alias", None) or name
            for name in getattr(kind, "__dataclass_fields__", ())
        }
        for name, computed in getattr(decorators, "computed_fields", {}).items():
            keys[name] = computed.info.alias or name
    names = {key: name for name, key in keys.items()}
    if len(names) < len(keys):
        raise Unencodable(f"Two fields of {kind.__qualname__} have the same alias.")
    return names


@lru_cache(4096)
def has_serializer(kind: Any, name: str | None) -> bool:
    """Whether a serializer of the class's own writes a field or, given None, the whole object."""
    if not hasattr(kind, "__pydantic_decorators__"):
        return False
    if serializer_of(kind, None) or serializer_of(kind, name):
        return True
    field = _field(kind, name)
    # As text, since one may stand at any depth, as in `list[Annotated[Card, ...]]`.
    return field is not None and "Serializer(" in repr(field.annotation)


@lru_cache(4096)
def serializer_of(kind: Any, name: str | None) -> tuple[Any, bool] | None:
    """Return a serializer, or its name if it is a method, and whether it wraps Pydantic's own."""
    decorators = getattr(kind, "__pydantic_decorators__", None)
    if decorators is None:
        return None
    methods = list(decorators.model_serializers.values())
    if name is not None:
        every = decorators.field_serializers.values()
        methods = [each for each in every if name in each.info.fields or "*" in each.info.fields]
    if methods:
        return methods[-1].cls_var_name, methods[-1].info.mode == "wrap"
    for item in reversed(getattr(_field(kind, name), "metadata", ())):
        if type(item).__name__ in ("PlainSerializer", "WrapSerializer"):
            return item.func, type(item).__name__ == "WrapSerializer"
    return None


def _field(kind: Any, name: str | None) -> Any:
    return getattr(kind, "model_fields", getattr(kind, "__pydantic_fields__", {})).get(name)
