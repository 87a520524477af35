import pytest

from mcpgreen.protocol.codec import encode
from mcpgreen.protocol.snapshot import snapshot


@pytest.mark.parametrize(
    "value", [{}, {"a": "\ud800", "b": 1 << 70, "c": None}, {"a": "x", "b": [{"c": 1.5}]}]
)
def test_a_snapshot_is_written_as_its_value_was(value):
    as_sent, kept = encode([value]), snapshot(value)
    for member in value.values():
        if type(member) is list:
            member[0]["c"] = "changed"
    value["a"] = "changed"
    assert encode([kept]) == as_sent
