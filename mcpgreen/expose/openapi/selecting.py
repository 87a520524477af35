"""The `_select` argument: keeps the fields that it names, and what a body says of its paging."""

from __future__ import annotations

from typing import Any

from mcpgreen.errors import ToolError
from mcpgreen.schema.results.responses import PAGING_WORDS, words_in

# Beside a list in a body, these names speak of paging too.
_PAGING_WORDS_IN_PAGES = PAGING_WORDS | {
    *("meta", "metadata", "link", "links", "token", "start", "skip", "last", "done", "scroll"),
    *("found", "hits", "bookmark", "size", "incomplete", "complete", "continue", "end"),
}
# In a record, `total` or `links` is more likely a field of its own. These are paging anywhere.
_PAGING_WORDS_IN_RECORDS = frozenset(
    {"cursor", "pagination", "paging", "page", "next", "more", "truncated"}
)


class _Field:
    """A part of a selected name, such as `site` in `site.name`."""

    def __init__(self) -> None:
        self.children: dict[str, _Field] = {}
        # Whether a name ends here, so that all of the value is kept.
        self.is_whole = False
        self.was_found = False
        # Whether it was null or an empty list somewhere, and whether it was ever anything else.
        self.was_empty = self.had_content = False


class Selection:
    """One call's `_select`. Raises ToolError if `given` is no list of names."""

    def __init__(self, given: Any) -> None:
        names = given.split(",") if isinstance(given, str) else given
        is_valid = isinstance(names, list) and all(isinstance(name, str) for name in names)
        if names is not None and not is_valid:
            raise ToolError("Invalid argument '_select': expected a list of the names of fields.")
        self._names = list(dict.fromkeys(name.strip() for name in names or () if name.strip()))
        self._root = _Field()
        for name in self._names:
            field = self._root
            for part in name.split("."):
                field = field.children.setdefault(part, _Field())
            field.is_whole = True

    def apply(self, body: Any) -> tuple[Any, list[str]]:
        """Return what is kept of `body`, and the names that are not in it.

        If no name fits, all of it is kept, so that the model sees what there is.
        """
        if not self._names:
            return body, []
        kept = _select(body, self._root, in_a_row=False)
        if isinstance(body, dict) and not _is_a_record(body):
            kept = self._with_rows(body, kept)
        missing = [name for name in self._names if self._is_missing(name)]
        return (body if missing == self._names else kept), missing

    def _with_rows(self, page: dict[str, Any], kept: dict[str, Any]) -> dict[str, Any]:
        """Add a page's rows to `kept`, if the names that the page lacks are fields of its rows."""
        wanted = self._root.children.keys() - page.keys()
        if not wanted:
            return kept
        lists = {key: item for key, item in page.items() if isinstance(item, list)}
        rows = {
            key: _select(items, self._root, in_a_row=True)
            for key, items in lists.items()
            if any(isinstance(row, dict) and not wanted.isdisjoint(row) for row in items)
        }
        paging = _paging_of(page, is_a_record=False)
        if lists and not any(lists.values()) and (len(page) == 1 or paging):
            # With no rows, nobody can say that a name is wrong.
            self._root.was_empty, self._root.had_content = True, False
            rows = lists
        elif not rows:
            return kept
        # A list that was named itself stays as that name has it.
        kept = {**paging, **rows, **kept}
        return {
            key: kept.get(key, item)
            for key, item in page.items()
            if key in kept or not isinstance(item, (dict, list))
        }

    def _is_missing(self, name: str) -> bool:
        """Whether `apply` did not find a name, though there was data in which to look for it."""
        field = self._root
        for part in name.split("."):
            if not field.children[part].was_found:
                return field.had_content or not field.was_empty
            field = field.children[part]
        return False


def _select(value: Any, field: _Field, in_a_row: bool) -> Any:
    """Return what the names below `field` keep of its value, and note which were found."""
    if value is None or value == []:
        field.was_empty = True
        return value
    if field.is_whole and not field.children:
        return value
    if isinstance(value, list):
        items = [_select(item, field, in_a_row=True) for item in value]
        return value if field.is_whole else items
    field.had_content = True
    if not isinstance(value, dict):
        return value
    kept = {}
    for key, item in value.items():
        if key in field.children:
            field.children[key].was_found = True
            kept[key] = _select(item, field.children[key], in_a_row)
    if field.is_whole:
        return value
    if not any(map(_holds_a_list, kept.values())):
        return kept
    kept = {**_paging_of(value, in_a_row or _is_a_record(value)), **kept}
    return {key: kept[key] for key in value if key in kept}


def _holds_a_list(value: Any, levels: int = 3) -> bool:
    """Whether a value is a list, or wraps one as `{"users": {"nodes": []}}` does."""
    if isinstance(value, dict) and levels:
        return any(_holds_a_list(item, levels - 1) for item in value.values())
    return isinstance(value, list)


def _paging_of(value: dict[str, Any], is_a_record: bool) -> dict[str, Any]:
    """Return the members of an object that say how much more there is, or where."""
    words = _PAGING_WORDS_IN_RECORDS if is_a_record else _PAGING_WORDS_IN_PAGES
    list_words = set() if is_a_record else {"links"}
    paging = {}
    for key, item in value.items():
        # A list that is named `results` or `hits` is the rows themselves.
        if not (list_words if isinstance(item, list) else words).isdisjoint(words_in(key)):
            paging[key] = item
        elif isinstance(item, dict) and not is_a_record and not _is_a_record(item):
            # As in {"info": {"count": 826, "next": "..."}}.
            inner = {
                name: member
                for name, member in item.items()
                if not isinstance(member, list) and PAGING_WORDS.intersection(words_in(name))
            }
            if inner:
                paging[key] = inner
    return paging


def _is_a_record(value: dict[str, Any]) -> bool:
    """Whether an object is one record, as against a page of them."""
    return "id" in value or "pk" in value
