"""Finding the part of a document that a `$ref` names."""

import pytest

from mcpgreen.schema.references import resolve_pointer, resolve_reference


@pytest.mark.parametrize(
    ("pointer", "found"),
    [
        ("#/a~1b/1", "second"),
        ("/~01%20x", "odd"),
        ("#/a~1b/2", None),
        ("#/a~1b/-1", None),
        ("#/a~1b/0/0", None),
        ("#/missing/0", None),
    ],
)
def test_a_pointer_leads_to_its_part_or_to_none(pointer, found):
    assert resolve_pointer({"a/b": ["first", "second"], "~1 x": "odd"}, pointer) == found


def test_a_reference_may_name_an_id_or_an_anchor():
    inner = {"$id": "inner", "items": {"$anchor": "item"}}
    root = {"$id": "https://example.com/root", "$defs": {"inner": inner}}
    assert resolve_reference(root, "#") is root
    assert resolve_reference(root, "inner") is inner
    assert resolve_reference(root, "inner#item") is inner["items"]
    assert resolve_reference(root, "inner#/items") is inner["items"]
    assert resolve_reference(root, "elsewhere#item") is None
