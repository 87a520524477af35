"""Finding the part of a document that a `$ref` names."""

import pytest

from mcpgreen.schema.references import resolve_pointer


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
