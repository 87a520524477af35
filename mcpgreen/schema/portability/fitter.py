"""Rewrites every part of a schema into what all hosts accept, and notes the faults that it meets.

A rule that cannot be kept goes to the description, where a model can read it. Whoever owns the
tool still checks the arguments. Each part allows every value that it did before, except for
the null of an argument that is no scalar.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import object_at
from mcpgreen.schema.portability import faults, keywords
from mcpgreen.schema.portability.faults import Fault
from mcpgreen.schema.portability.keywords import SCALARS, listed, with_note, with_rules_described
from mcpgreen.schema.references import resolve_pointer
from mcpgreen.schema.validation.validator import subschemas

_MAX_DEPTH = 50
_NULL = {"type": "null"}
_MAY_BE_NULL = "may be null"
# The keywords that Gemini takes only beside their own type.
_KEYWORDS_OF = {
    "array": ("items", "prefixItems"),
    "object": ("properties", "required", "additionalProperties"),
}
# These refuse more when a schema that they depend on comes to allow more.
_EXCLUDING = (
    "not",
    "if",
    "then",
    "else",
    "maxContains",
    "unevaluatedProperties",
    "unevaluatedItems",
)


class Fitter:
    """Fits one schema, `root`, which is never changed.

    A schema that `is_for_results` is read only by a host's validator, so it is only made valid.
    With `keeps_null`, null and lists of types stay as they are. `has_new_top` says that the top
    which is given to `fit` no longer describes what `{"$ref": "#"}` stands for.
    """

    def __init__(
        self,
        root: Json,
        *,
        is_for_results: bool = False,
        keeps_null: bool = False,
        has_new_top: bool = False,
    ) -> None:
        # In the order in which they were met.
        self.faults: dict[Fault, None] = {}
        self._root = root
        self._is_for_results = is_for_results
        self._keeps_null = keeps_null or is_for_results
        self._has_new_top = has_new_top
        self._has_lost_a_rule = False
        self._drops_exclusions = False
        # The pointers whose targets are copied to `$defs`, with their names there.
        self._copied: dict[str, str] = {}
        self._to_copy: list[str] = []

    def fit(self, top: Json) -> Json:
        """Return the fitted schema. `top` is `root`, or what was made of its top level."""
        fitted = self._fit_whole(top)
        if self._has_lost_a_rule:
            self._drops_exclusions = True
            fitted = self._fit_whole(top)
        return fitted

    def _fit_whole(self, top: Json) -> Json:
        self._copied.clear()
        fitted = self._fit(top, 0)
        copies = {}
        while self._to_copy:
            pointer = self._to_copy.pop()
            copy = self._fit(resolve_pointer(self._root, pointer), 1)
            for part in subschemas(copy):
                # They stay where they were, since each may stand only once.
                for key in ("$id", "$anchor", "$schema", "$defs", "definitions"):
                    part.pop(key, None)
            copies[self._copied[pointer]] = copy
        return {**fitted, "$defs": {**fitted.get("$defs", {}), **copies}} if copies else fitted

    def _note(self, fault: Fault, loses_a_rule: bool = False) -> None:
        self.faults[fault] = None
        self._has_lost_a_rule |= loses_a_rule

    def _fit(self, given: Any, depth: int) -> Json:
        """Return a fitted copy of one part, with all the parts inside it."""
        if not isinstance(given, dict):
            self._note(faults.NO_OBJECT, loses_a_rule=not isinstance(given, bool))
            return {"not": {}} if given is False else {}
        if depth > _MAX_DEPTH:
            self._note(faults.TOO_DEEP, loses_a_rule=True)
            return {}
        schema = dict(given)
        if depth and "$ref" in schema and keywords.ignores_rules_beside_references(self._root):
            schema = {"$ref": schema["$ref"], **_words_of(schema)}
        self._make_valid(schema)
        left_out = self._take_unportable_rules(schema)
        if "$ref" in schema:
            self._fit_reference(schema)
        self._fit_inner_parts(schema, depth + 1)
        if self._is_for_results:
            return schema
        self._complete(schema)
        if isinstance(schema.get("type"), list) and not self._keeps_null:
            schema = self._with_one_type(schema)
        return with_rules_described(schema, left_out)

    def _make_valid(self, schema: Json) -> None:
        """Make a schema's own keywords those of draft 2020-12."""
        for key in keywords.respell_old_keywords(schema):
            self._note(faults.BAD_VALUE.about(key))
        if isinstance(schema.get("items"), list):
            self._note(faults.OLD_TUPLE)
            schema["prefixItems"] = schema.pop("items")
            schema["items"] = schema.pop("additionalItems", {})
        for key in keywords.invalid_keywords(schema):
            self._note(faults.BAD_VALUE.about(key), loses_a_rule=True)
            del schema[key]
        if "type" in schema:
            kinds = keywords.standard_types(schema["type"])
            if not kinds or kinds != listed(schema["type"]):
                self._note(faults.BAD_VALUE.about("type"), loses_a_rule=not kinds)
                _set_types(schema, kinds)
        if "nullable" in schema:
            self._note(faults.NULLABLE)
            if schema.pop("nullable") is True:
                _allow_null(schema)

    def _take_unportable_rules(self, schema: Json) -> Json:
        """Remove the rules that cannot stay, and return them."""
        keys = [key for key in _EXCLUDING if key in schema] if self._drops_exclusions else []
        if self._drops_exclusions and "oneOf" in schema:
            if "anyOf" in schema:
                keys.append("oneOf")
            else:
                schema["anyOf"] = schema.pop("oneOf")
        if "pattern" in schema and not self._check_pattern(schema["pattern"]):
            keys.append("pattern")
        if not all(map(self._check_pattern, schema.get("patternProperties", ()))):
            keys += ["patternProperties", "additionalProperties"]
        return {key: schema.pop(key) for key in keys if key in schema}

    def _check_pattern(self, pattern: str) -> bool:
        is_portable = keywords.is_portable_pattern(pattern, self._is_for_results)
        if not is_portable:
            self._note(faults.PATTERN.about(pattern), loses_a_rule=True)
        return is_portable

    def _fit_reference(self, schema: Json) -> None:
        """Drop a `$ref` that leads nowhere. Point one at `$defs` if its target may move."""
        reference = schema["$ref"]
        steps = reference.split("/")
        if steps[0] != "#":
            leads_somewhere = reference in self._named_places
        else:
            leads_somewhere = isinstance(resolve_pointer(self._root, reference), (dict, bool))
        if not leads_somewhere:
            self._note(faults.BAD_VALUE.about("$ref"), loses_a_rule=True)
            del schema["$ref"]
            return
        if not self._is_for_results:
            self._note(faults.REFERENCE)
        is_a_definition = len(steps) == 3 and steps[1] in ("$defs", "definitions")
        if steps[0] != "#" or is_a_definition or (reference == "#" and not self._has_new_top):
            return
        if reference not in self._copied:
            name = f"part{len(self._copied) + 1}"
            while name in object_at(self._root, "$defs"):
                name += "_"
            self._copied[reference] = name
            self._to_copy.append(reference)
        schema["$ref"] = f"#/$defs/{self._copied[reference]}"

    @cached_property
    def _named_places(self) -> set[str]:
        """What a `$ref` that is no pointer may be."""
        names = set()
        for part in subschemas(self._root):
            invalid = keywords.invalid_keywords(part)
            if "$anchor" in part and "$anchor" not in invalid:
                names.add(f"#{part['$anchor']}")
            if "$id" in part and "$id" not in invalid:
                names.add(part["$id"])
        return names

    def _fit_inner_parts(self, schema: Json, depth: int) -> None:
        if schema.get("items") is False:
            # It is how a tuple says that it ends.
            count = len(schema.get("prefixItems", ()))
            schema.update(items={}, maxItems=min(count, schema.get("maxItems", count)))
        if False in schema.get("properties", {}).values():
            self._note(faults.NO_OBJECT, loses_a_rule=True)
            fields = schema["properties"].items()
            schema["properties"] = {name: field for name, field in fields if field is not False}
        for key, inner in schema.items():
            if key in keywords.HOLD_NAMED:
                schema[key] = {name: self._fit(each, depth) for name, each in inner.items()}
            elif key in keywords.HOLD_LIST:
                schema[key] = [self._fit(each, depth) for each in inner]
            elif key in keywords.HOLD_ONE or (
                key in keywords.HOLD_THE_REST and type(inner) is dict
            ):
                schema[key] = self._fit(inner, depth)
        if not self._keeps_null:
            for name, field in schema.get("properties", {}).items():
                schema["properties"][name] = self._without_null_union(name, field)

    def _without_null_union(self, name: str, field: Json) -> Json:
        # The one choice that is left may be such a union too.
        while _NULL in field.get("anyOf", ()):
            self._note(faults.NULL_UNION.about(name))
            field = _without_null_choice(field)
            self._complete(field)
        return field

    def _complete(self, schema: Json) -> None:
        """Give an array or an object the keywords that it must have, and no other type those."""
        kinds = listed(schema.get("type", []))
        for kind, its_keywords in _KEYWORDS_OF.items():
            for key in its_keywords if kinds and kind not in kinds else ():
                if schema.pop(key, None) is not None:
                    self._note(faults.STRAY_KEYWORD.about(key))
        if "array" in kinds and "items" not in schema:
            self._note(faults.NO_ITEMS)
            schema["items"] = {}
        if "object" not in kinds:
            return
        if "properties" not in schema:
            self._note(faults.NO_PROPERTIES)
            schema["properties"] = {}
        for name in schema.get("required", ()):
            if name not in schema["properties"]:
                self._note(faults.UNKNOWN_REQUIRED.about(name), loses_a_rule=True)
                schema["properties"][name] = {}

    def _with_one_type(self, schema: Json) -> Json:
        """Rewrite a list of types, unless it is one scalar and null."""
        kinds = [kind for kind in schema["type"] if kind != "null"]
        takes_null = len(kinds) < len(schema["type"])
        if len(kinds) == 1 and takes_null and kinds[0] in SCALARS:
            return schema
        self._note(faults.TYPE_LIST)
        if not kinds:
            return {**schema, "type": "null"}
        choices = [
            {"type": kind, **{k: schema.pop(k) for k in _KEYWORDS_OF.get(kind, ()) if k in schema}}
            for kind in kinds
        ]
        del schema["type"]
        if "anyOf" in schema and len(choices) > 1:
            schema["allOf"] = [*schema.get("allOf", ()), {"anyOf": schema.pop("anyOf")}]
        return _as_union(schema, choices, takes_null)


def _set_types(schema: Json, kinds: list[str]) -> None:
    if kinds:
        schema["type"] = kinds[0] if len(kinds) == 1 else kinds
    else:
        del schema["type"]


def _allow_null(schema: Json) -> None:
    """Write OpenAPI's `nullable: true` as JSON Schema does."""
    if "type" in schema:
        _set_types(schema, list(dict.fromkeys([*listed(schema["type"]), "null"])))
    if "enum" in schema and None not in schema["enum"]:
        schema["enum"] = [*schema["enum"], None]
    if "anyOf" in schema and _NULL not in schema["anyOf"]:
        schema["anyOf"] = [*schema["anyOf"], dict(_NULL)]


def _without_null_choice(field: Json) -> Json:
    """Rewrite a fitted union that has null as one of its choices."""
    choices = [each for each in field["anyOf"] if each != _NULL]
    rest = {key: value for key, value in field.items() if key != "anyOf"}
    return _as_union(rest, choices, takes_null=True) if choices else {**rest, **_NULL}


def _as_union(rest: Json, choices: list[Json], takes_null: bool) -> Json:
    """Join choices to a schema's other keywords. Null goes in a scalar's type, or else in words."""
    if takes_null:
        scalars = (each for each in choices if _is_a_plain_scalar(each))
        scalar = next(scalars, None)
        if scalar is not None:
            _allow_null(scalar)
        takes_null = scalar is None
    shared = (choices[0].keys() & rest.keys()) - {"title", "description", "default"}
    is_single = len(choices) == 1 and not shared - {"type"}
    union = {**rest, **choices[0], **_words_of(rest)} if is_single else {**rest, "anyOf": choices}
    if not takes_null:
        return union
    if "default" in union and union["default"] is None:
        del union["default"]
    return with_note(union, _MAY_BE_NULL)


def _is_a_plain_scalar(schema: Json) -> bool:
    """Whether adding null to a schema's type and enum is enough for it to allow null."""
    kinds = listed(schema.get("type", [None]))
    others = schema.keys() & {"const", "$ref", "not", "if", *keywords.HOLD_LIST}
    return all(kind in (*SCALARS, "null") for kind in kinds) and not others


def _words_of(schema: Json) -> Json:
    return {key: schema[key] for key in ("title", "description", "default") if key in schema}
