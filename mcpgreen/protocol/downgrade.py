"""Rewrites what we send so that nothing reaches a revision that does not have it."""

from __future__ import annotations

from mcpgreen.protocol.codec import Json, encode
from mcpgreen.protocol.revisions import Revision


def fit_listing(entry: Json, revision: Revision) -> Json:
    """Fit a tool, resource, template, prompt or block: they share their newer fields."""
    if revision.icons:
        return entry
    unknown = {"icons"}
    if not revision.titles_and_meta:
        unknown |= {"title", "_meta"}
    if not revision.structured_content:
        unknown.add("outputSchema")
    if not revision.tool_annotations and "inputSchema" in entry:
        unknown.add("annotations")
    fitted = {key: value for key, value in entry.items() if key not in unknown}
    if not revision.titles_and_meta and "annotations" in fitted:
        annotations = fitted["annotations"].items()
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
    if revision.icons:
        return result
    fitted = {**result, "content": [fit_block(block, revision) for block in result["content"]]}
    if not revision.structured_content:
        data = fitted.pop("structuredContent", None)
        if data is not None and not fitted["content"]:
            fitted["content"] = [{"type": "text", "text": encode(data).decode()}]
    return fitted


def fit_form_field(field: Json, revision: Revision) -> Json:
    """Fit a form's field. Multiple choice cannot be fitted: the caller refuses it."""
    if revision.rich_forms:
        return field
    fitted = dict(field)
    if field.get("type") != "boolean":
        fitted.pop("default", None)
    if options := fitted.pop("oneOf", None):
        fitted["enum"] = [option["const"] for option in options]
        fitted["enumNames"] = [option.get("title", option["const"]) for option in options]
    return fitted
