"""Makes a link of each element whose script only goes to an address that is written out in it."""

from __future__ import annotations

import re
from urllib.parse import unquote

from selectolax.lexbor import LexborNode

from mcpgreen.expose.pages.parsing.document import Document
from mcpgreen.expose.pages.parsing.forms import BUTTON_KINDS, Forms, label_of

_GOES_TO = re.compile(
    r"(?:\blocation(?:\.href)?\s*=|\blocation\.(?:assign|replace)\(|\bwindow\.open\()"
    r"""\s*(?:'([^'\\]+)'|"([^"\\]+)")\s*(?:[;,)}]|$)"""
)


def add_script_links(document: Document, forms: Forms) -> None:
    """Add the links to the page's tree."""
    for node in document.body.css("[onclick], a[href^='javascript:']"):
        attributes = node.attributes
        href = attributes.get("href") or "#"
        if not href.startswith(("#", "javascript:")):
            continue
        script = f"{attributes.get('onclick') or ''};{unquote(href)}"
        targets = {single or double for single, double in _GOES_TO.findall(script)}
        if len(targets) != 1:
            continue
        if node.tag == "a":
            node.attrs["href"] = targets.pop()
        else:
            _add_link(document, forms, node, targets.pop())


def _add_link(document: Document, forms: Forms, node: LexborNode, href: str) -> None:
    link = document.tree.create_node("a")
    link.attrs["href"] = href
    control = forms.controls.get(node.mem_id)
    if control is not None:
        if control.kind in BUTTON_KINDS and not control.is_disabled:
            link.insert_child(control.label)
            node.insert_after(link)
            node.insert_after(" ")
    elif node.tag == "img":
        link.insert_child(label_of(node))
        node.insert_after(link)
    elif all(each.attrs.get("href") != href for each in node.css("a")):
        cells = [each for each in node.iter() if each.text(strip=True)] if node.tag == "tr" else []
        holder = cells[0] if cells else node
        holder.insert_child(" ")
        holder.insert_child(link)
