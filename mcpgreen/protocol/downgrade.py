"""Rewrites what we send so that nothing reaches a revision that does not have it.

`revision.icons` also stands for what came with icons, in 2025-11-25: a server's description and
website, and several blocks in one turn. A revision with icons has every kind of block and field.
"""

from __future__ import annotations

from orjson import Fragment

from mcpgreen.errors import CapabilityError
from mcpgreen.protocol.codec import Json, encode
from mcpgreen.protocol.messages import object_at
from mcpgreen.protocol.revisions import Revision

_FORMS: Json = {"elicitation": {"form": {}}}
_NO_DATA = object()


def fit_listing(entry: Json, revision: Revision) -> Json:
    """Fit a tool, resource, template, prompt or block: they share their newer fields."""
    gives_object = revision.any_structure or (
        "outputSchema" not in entry or object_at(entry, "outputSchema").get("type") == "object"
    )
    if revision.icons and gives_object:
        return entry
    unknown = set() if revision.icons else {"icons"}
    if not revision.titles_and_meta:
        unknown |= {"title", "_meta"}
    if not (revision.structured_content and gives_object):
        unknown.add("outputSchema")
    if not revision.tool_annotations and "inputSchema" in entry:
        unknown.add("annotations")
    fitted = {key: value for key, value in entry.items() if key not in unknown}
    if not revision.titles_and_meta and "annotations" in fitted:
        annotations = object_at(fitted, "annotations").items()
        fitted["annotations"] = {k: v for k, v in annotations if k != "lastModified"}
    return fitted


def fit_implementation(info: Json, revision: Revision) -> Json:
    """Fit the server's description of itself."""
    if not revision.icons:
        info = {k: v for k, v in info.items() if k not in ("description", "websiteUrl")}
    return fit_listing(info, revision)


def fit_block(block: Json, revision: Revision) -> Json:
    """Fit a content block, turning one of an unknown type into text."""
    kind = block["type"]
    if kind == "audio" and not revision.audio:
        return {"type": "text", "text": f"[Audio ({block['mimeType']}) that cannot be sent]"}
    if kind == "resource_link" and not revision.resource_links:
        parts = (block["name"], f"<{block['uri']}>", block.get("description"))
        return {"type": "text", "text": " ".join(filter(None, parts))}
    if kind == "resource":
        block = {**block, "resource": fit_listing(block["resource"], revision)}
    return fit_listing(block, revision)


def fit_tool_result(result: Json, revision: Revision) -> Json:
    """Fit a tool's result."""
    data = result.get("structuredContent", _NO_DATA)
    is_object = type(data) in (dict, Fragment)
    takes_data = (
        data is _NO_DATA or revision.any_structure or (revision.structured_content and is_object)
    )
    if revision.icons and takes_data:
        return result
    blocks = [fit_block(block, revision) for block in result["content"]]
    fitted = {**result, "content": blocks}
    if not takes_data:
        del fitted["structuredContent"]
        # A result with an object should already repeat it as text. Other data may not be repeated.
        if data is not None and not (blocks and is_object):
            text = data if type(data) is str else encode(data).decode()
            if _squeezed(text) not in (_squeezed(block.get("text", "")) for block in blocks):
                blocks.append({"type": "text", "text": text})
    return fitted


def _squeezed(text: object) -> str:
    return "".join(str(text).split())


def fit_question(method: str, params: Json, revision: Revision, capabilities: Json) -> Json:
    """Return a question's `method` and `params` for one client, or raise CapabilityError."""
    declared = {name: v or {} for name, v in capabilities.items() if type(v) is dict or v == []}
    modes = declared.get("elicitation", {})
    if method == "roots/list":
        _require("roots" in declared, "roots", {"roots": {}})
    elif method == "sampling/createMessage":
        _require("sampling" in declared, "sampling", {"sampling": {}})
        if params.get("tools") is not None:
            _require(
                "tools" in declared["sampling"], "tools in sampling", {"sampling": {"tools": {}}}
            )
        turns = [each for turn in params["messages"] for each in _fit_turn(turn, revision)]
        params = {**params, "messages": turns}
    elif method == "elicitation/create" and params.get("mode") == "url":
        _require(
            revision.url_questions and "url" in modes,
            "URL elicitation",
            {"elicitation": {"url": {}}},
        )
        if revision.stateless:
            params = {key: value for key, value in params.items() if key != "elicitationId"}
    elif method == "elicitation/create":
        # A declaration that names no mode means forms.
        takes_forms = "elicitation" in declared and ("form" in modes or "url" not in modes)
        _require(revision.forms and takes_forms, "form elicitation", _FORMS)
        params = params if revision.rich_forms else _plain_form(params)
    return {"method": method, "params": params}


def _require(declared: bool, what: str, required: Json) -> None:
    if not declared:
        raise CapabilityError(f"The client did not declare support for {what}.", required)


def _fit_turn(turn: Json, revision: Revision) -> list[Json]:
    blocks = turn["content"]
    if type(blocks) is list and revision.icons:
        return [turn]
    # An older turn holds one block.
    blocks = blocks if type(blocks) is list else [blocks]
    return [{**turn, "content": fit_block(block, revision)} for block in blocks]


def _plain_form(params: Json) -> Json:
    schema, fields = object_at(params, "requestedSchema"), {}
    for name, field in object_at(schema, "properties").items():
        _require(field.get("type") != "array", "multiple choice in forms", _FORMS)
        fields[name] = fitted = dict(field)
        if field.get("type") != "boolean":
            fitted.pop("default", None)
        if options := fitted.pop("oneOf", None):
            fitted["enum"] = [option["const"] for option in options]
            fitted["enumNames"] = [option.get("title", option["const"]) for option in options]
    rest = {key: value for key, value in params.items() if key != "mode"}
    return {**rest, "requestedSchema": {**schema, "properties": fields}}
