"""Finds the menus that every page repeats, whose links go to `find_pages` and not into each result.

A menu is dropped if the page marks it as the site's own, or if this caller first met it, word for
word, on a page about something else. One that leads mostly to parts of this page, such as its tabs
or its paging, stays. Later pages change neither rule, so the offsets in a long page hold.
"""

from __future__ import annotations

import re
from typing import Callable

from selectolax.lexbor import LexborNode

from mcpgreen.expose.pages.parsing.document import Document
from mcpgreen.expose.pages.parsing.tree import ancestors
from mcpgreen.runtime.boundedtable import BoundedTable

_CANDIDATES = (
    "nav, header, footer, aside, [role=navigation], [role=banner], [role=contentinfo], "
    "div[id]:is([id*=nav i], [id*=menu i], [id*=sidebar i], [id*=header i], [id*=footer i]), "
    "ul[id]:is([id*=nav i], [id*=menu i]), td:is([id*=menu i], [class*=menu i]), "
    "[class]:is(.navbar, .nav, .menu, .sidebar, .navigation, .footer)"
)
_NAVIGATION = re.compile(r"nav(?!ailab)|menu")
_FRAME = re.compile("banner|contentinfo|header|footer")
_OF_THE_PAGE = re.compile("pagin|pager|paging|filter|tabs|tablist|action|dropdown|related")
# A menu that holds one of these holds content.
_CONTENT = "main, [role=main], textarea, input[type=checkbox], [role=alert]"
# A menu may have a few words besides its links, such as the user's name.
_MAX_OTHER_TEXT = 200
_MAX_DEPTH = 20
# A link that is only a query pages or filters this page. One among so many signs out, or the like.
_LINKS_FOR_A_QUERY = 8
_RECORD = re.compile(r"[/=]\d")
# A script's first parameter says which page it shows. Other paths count up to a record's number.
_SUBJECT = re.compile(r"(?:/|[^?]*\.\w+)\?[^&]*|[^?]*?/\d[^/?]*|[^?]*")


def find_menus(
    document: Document, seen: BoundedTable[int, str], can_be_sent: Callable[[LexborNode], bool]
) -> list[LexborNode]:
    """Return the elements to drop. `seen` has the subject of the page where each was first met.

    `can_be_sent` says whether an element has any control of a form that the caller may post.
    """
    subject = _subject_of(document.address)
    candidates = {node.mem_id: node for node in document.body.css(_CANDIDATES)}
    menus: dict[int, LexborNode] = {}
    for node in candidates.values() or _first_block_of_links(document):
        around = ancestors(node, _MAX_DEPTH)
        if len(around) == _MAX_DEPTH or any(each.mem_id in menus for each in around):
            continue
        marks = _marks_of(node)
        links = [] if _OF_THE_PAGE.search(marks) else node.css("a[href]")
        hrefs = [link.attrs.sget("href") for link in links]
        hrefs = [href for href in hrefs if not href.startswith(("#", "javascript:"))]
        query_count = sum(href.startswith("?") for href in hrefs)
        if not hrefs or query_count * _LINKS_FOR_A_QUERY > len(hrefs):
            continue
        text = node.text(strip=True)
        other_length = len(text) - sum(len(link.text(strip=True)) for link in links)
        if other_length > _MAX_OTHER_TEXT or _has_content(node) or can_be_sent(node):
            continue
        key = hash((text, *(href for href in hrefs if not href.startswith("?"))))
        first_subject = seen.get(key) or subject
        seen.update({key: first_subject})
        is_repeated = first_subject != subject
        if not (is_repeated or _is_marked_site_wide(node, marks, around, other_length)):
            continue
        addresses = [document.locate(href) or "" for href in hrefs]
        own = [each for each in addresses if _is_part_of(each, subject)]
        if not is_repeated:
            own = [each for each in addresses if _is_part_of(each, subject) or _RECORD.search(each)]
        if 2 * len(own) < len(addresses):
            menus[node.mem_id] = node
    return list(menus.values())


def _subject_of(address: str) -> str:
    """Return what an address shares with its page's tabs, filters and further pages."""
    found = _SUBJECT.match(address)
    return (found[0].rstrip("/") if found else "") or "/"


def _is_part_of(address: str, subject: str) -> bool:
    return address.startswith(subject) and address[len(subject) :][:1] in ("", "/", "?", "&")


def _marks_of(node: LexborNode) -> str:
    get = node.attributes.get
    return f"{node.tag} {get('id')} {get('class')} {get('role')} {get('aria-label')}".lower()


def _is_marked_site_wide(
    node: LexborNode, marks: str, around: list[LexborNode], other_length: int
) -> bool:
    """Whether one page is proof enough. The words in a header or a footer may be this page's."""
    is_marked = _NAVIGATION.search(marks) or (_FRAME.search(marks) and not other_length)
    return bool(is_marked) and node.css_first("h1") is None and not any(map(_is_main, around))


def _has_content(node: LexborNode) -> bool:
    if node.css_first(_CONTENT) is not None:
        return True
    # A search box may go with it.
    return len(node.css("input:not([type=hidden], [type=submit]), select")) > 2


def _first_block_of_links(document: Document) -> list[LexborNode]:
    """Return the element around a page's first links, where an old site has its menu."""
    link = document.body.css_first("a[href]")
    for node in ancestors(link, 3) if link else ():
        links = node.css("a[href]")
        if len(links) >= 3:
            is_a_list_of_records = any(re.search(r"\d", each.attrs.sget("href")) for each in links)
            around = [node, *ancestors(node, _MAX_DEPTH)]
            is_the_content = node.next is None or any(map(_is_content, around))
            return [] if is_a_list_of_records or is_the_content else [node]
    return []


def _is_main(node: LexborNode) -> bool:
    return node.tag in ("form", "table") or _is_content(node)


def _is_content(node: LexborNode) -> bool:
    attributes = node.attributes
    is_named = attributes.get("role") == "main" or attributes.get("id") == "content"
    return is_named or node.tag in ("main", "article")
