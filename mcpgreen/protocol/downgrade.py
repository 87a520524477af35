"""Rewrites what we send so that nothing reaches a revision that does not have it.

`revision.icons` also stands for what came with icons, in 2025-11-25: a server's description and
website, and several blocks in one turn. A revision with icons has every kind of block and field.
"""

from __future__ import annotations

from orjson import Fragment

from mcpgreen.errors import CapabilityError
from mcpgreen.protocol.codec import Json, encode
from mcpgreen.protocol.messages import as_object, object_at
from mcpgreen.protocol.revisions import Revision

_FORMS: Json = {"elicitation": {"form": {}}}


def fit_listing(entry: Json, revision: Revision) -> Json:
    """Fit a tool, resource, template, prompt or block: they share their newer fields."""
    takes_schema = revision.structures_any_result or (
        "outputSchema" not in entry or object_at(entry, "outputSchema").get("type") == "object"
    )
    if revision.icons and takes_schema:
        return entry
    unknown = set() if revision.icons else {"icons"}
    if not revision.titles_and_meta:
        unknown |= {"title", "_meta"}
    if not (revision.structured_content and takes_schema):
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
    if revision.icons and (revision.structures_any_result or "structuredContent" not in result):
        return result
    data = result.get("structuredContent")
    is_object = type(data) in (dict, Fragment)
    takes_data = "structuredContent" not in result or (revision.structured_content and is_object)
    if revision.icons and takes_data:
        return result
    blocks = [fit_block(block, revision) for block in result["content"]]
    fitted = {**result, "content": blocks}
    if not takes_data:
        del fitted["structuredContent"]
        # A result with an object should already repeat it as text. Other data may not be repeated.
        if data is not None and not (blocks and is_object):
            text = data if type(data) is str else encode(data).decode()
            shown = {_without_spaces(block.get("text", "")) for block in blocks}
            if _without_spaces(text) not in shown:
                blocks.append({"type": "text", "text": text})
    return fitted


def _without_spaces(text: object) -> str:
    return "".join(str(text).split())


def fit_question(method: str, params: Json, revision: Revision, capabilities: Json) -> Json:
    """Return a question's `method` and `params` for one client, or raise CapabilityError."""
    declared = {name: v or {} for name, v in capabilities.items() if as_object(v) is not None}
    modes = declared.get("elicitation", {})
    if method == "roots/list":
        _require("roots" in declared, "roots", {"roots": {}})
    elif method == "sampling/createMessage":
        _require("sampling" in declared, "sampling", {"sampling": {}})
        if params.get("tools") is not None:
            _require(
                "tools" in declared["sampling"], "tools in sampling", {"sampling": {"tools": {}}}
            )
        params = {**params, "messages": _fit_turns(params["messages"], revision)}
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
        if not revision.rich_forms:
            params = _plain_form(params)
    return {"method": method, "params": params}


def _require(is_declared: bool, what: str, required: Json) -> None:
    if not is_declared:
        raise CapabilityError(f"The client did not declare support for {what}.", required)


def _fit_turns(turns: list[Json], revision: Revision) -> list[Json]:
    """Fit the messages of a sampling request. In an older revision, each holds only one block."""
    fitted = []
    for turn in turns:
        content = turn["content"]
        if type(content) is list and revision.icons:
            fitted.append(turn)
        else:
            blocks = content if type(content) is list else [content]
            fitted += [{**turn, "content": fit_block(block, revision)} for block in blocks]
    return fitted


def _plain_form(params: Json) -> Json:
    """Rewrite a form's question for a revision without `rich_forms`."""
    schema = object_at(params, "requestedSchema")
    fields = {name: _plain_field(field) for name, field in object_at(schema, "properties").items()}
    rest = {key: value for key, value in params.items() if key != "mode"}
    return {**rest, "requestedSchema": {**schema, "properties": fields}}


def _plain_field(field: Json) -> Json:
    _require(field.get("type") != "array", "multiple choice in forms", _FORMS)
    fitted = dict(field)
    if field.get("type") != "boolean":
        fitted.pop("default", None)
    options = fitted.pop("oneOf", None)
    if options:
        fitted["enum"] = [option["const"] for option in options]
        fitted["enumNames"] = [option.get("title", option["const"]) for option in options]
    return fitted
