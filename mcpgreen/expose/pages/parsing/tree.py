"""Walks from an element of a page's tree to those around it."""

from __future__ import annotations

from selectolax.lexbor import LexborNode

from mcpgreen.expose.pages.parsing.forms import CONTROLS


def ancestors(node: LexborNode, limit: int) -> list[LexborNode]:
    """Return up to `limit` of the elements around a node, the nearest first, and not the body."""
    found: list[LexborNode] = []
    parent = node.parent
    while parent is not None and parent.tag != "body" and len(found) < limit:
        found.append(parent)
        parent = parent.parent
    return found


def next_with_content(node: LexborNode) -> LexborNode | None:
    """Return the next sibling that has a control, or any text but a colon."""
    sibling = node.next
    while sibling is not None:
        if sibling.is_element_node and sibling.css_first(CONTROLS) is not None:
            break
        if not sibling.is_comment_node and sibling.text().strip().strip(":"):
            break
        sibling = sibling.next
    return sibling
