"""Finds the menus that every page repeats, whose links go to `find_pages` and not into each result.

A menu is dropped if the page marks it as the site's own, or if this caller has met the same links
on another page. One that leads mostly to parts of this page, such as its tabs or its paging, stays.
"""

from __future__ import annotations

import re
from typing import Callable

from selectolax.lexbor import LexborNode

from mcpgreen.expose.pages.addresses import path_of
from mcpgreen.expose.pages.document import Document
from mcpgreen.expose.pages.visitors import Recent

_CANDIDATES = (
    "nav, header, footer, aside, [role=navigation], [role=banner], [role=contentinfo], "
    "div[id*=nav i], div[id*=menu i], div[id*=sidebar i], div[id*=header i], div[id*=footer i], "
    "ul[id*=nav i], ul[id*=menu i], td[id*=menu i], td[class*=menu i], "
    ".navbar, .nav, .menu, .sidebar, .navigation, .footer"
)
_LANDMARKS = ("nav", "header", "footer", "aside")
_SITE_WIDE = re.compile("navigation|banner|contentinfo|nav(bar)?|menu|sidebar|header|footer")
_OF_THE_PAGE = re.compile("pagin|pager|paging|filter|tabs|tablist|action|dropdown")
# A menu that holds one of these holds content.
_CONTENT = "main, [role=main], h1, textarea, th, input[type=checkbox], [role=alert]"
# A menu may have a few words besides its links, such as the user's name.
_MAX_OTHER_TEXT = 200


def find_menus(
    document: Document, seen: Recent[int, str], can_be_sent: Callable[[LexborNode], bool]
) -> list[LexborNode]:
    """Return the elements to drop. `seen` has the address at which each menu was first met.

    `can_be_sent` says whether an element has any control of a form that the caller may post.
    """
    candidates = {node.mem_id: node for node in document.body.css(_CANDIDATES)}
    if not candidates:
        candidates = _first_block_of_links(document)
    menus: dict[int, LexborNode] = {}
    for mem_id, node in candidates.items():
        around = _ancestors(node)
        if any(each.mem_id in menus for each in around):
            continue
        links = node.css("a[href]")
        attributes = node.attributes
        marks = " ".join(
            attributes.get(name) or "" for name in ("id", "class", "role", "aria-label")
        )
        marks = marks.lower()
        if not links or _OF_THE_PAGE.search(marks) or _has_content(node) or can_be_sent(node):
            continue
        hrefs = [link.attrs.sget("href") for link in links]
        if len(_squeezed(node)) - sum(len(_squeezed(link)) for link in links) > _MAX_OTHER_TEXT:
            continue
        hrefs = [href for href in hrefs if not href.startswith(("#", "javascript:"))]
        if not hrefs or any(href.startswith("?") for href in hrefs):
            continue
        key = hash(tuple(hrefs))
        first_seen_at = seen.get(key)
        if first_seen_at is None:
            seen.update({key: document.address})
        is_repeated = first_seen_at not in (None, document.address)
        is_marked = node.tag in _LANDMARKS or _SITE_WIDE.search(marks)
        is_site_wide = is_marked and not any(map(_is_main, around))
        if is_repeated or (is_site_wide and not _is_about_the_page(hrefs, document)):
            menus[mem_id] = node
    return list(menus.values())


def _has_content(node: LexborNode) -> bool:
    if node.css_first(_CONTENT) is not None:
        return True
    # A search box may go with it.
    return len(node.css("input:not([type=hidden], [type=submit]), select")) > 2


def _is_about_the_page(hrefs: list[str], document: Document) -> bool:
    """Whether most links lead beneath this page, or to particular records."""
    path = path_of(document.address)
    addresses = [document.locate(href) or "" for href in hrefs]
    related = [each for each in addresses if each.startswith(path) or re.search(r"[/=]\d", each)]
    return 2 * len(related) >= len(addresses)


def _first_block_of_links(document: Document) -> dict[int, LexborNode]:
    """Return the element around a page's first links, where an old site has its menu."""
    link = document.body.css_first("a[href]")
    for node in _ancestors(link)[:3] if link else ():
        links = node.css("a[href]")
        if len(links) >= 3:
            is_a_list_of_records = any(re.search(r"\d", each.attrs.sget("href")) for each in links)
            return {} if is_a_list_of_records else {node.mem_id: node}
    return {}


def _is_main(node: LexborNode) -> bool:
    if node.tag in ("main", "article", "form", "table"):
        return True
    attributes = node.attributes
    return attributes.get("role") == "main" or attributes.get("id") == "content"


def _ancestors(node: LexborNode) -> list[LexborNode]:
    found: list[LexborNode] = []
    parent = node.parent
    while parent is not None and parent.tag != "body" and len(found) < 20:
        found.append(parent)
        parent = parent.parent
    return found


def _squeezed(node: LexborNode) -> str:
    return node.text(strip=True)
