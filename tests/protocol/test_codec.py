"""What the rest of the package relies on the codec to settle."""

import json

import pytest

from mcpgreen.protocol.codec import decode, encode, sanitize_text
from mcpgreen.protocol.headers import HeaderMismatch, check_mirror, mirrors_in
from mcpgreen.protocol.messages import as_object
from mcpgreen.schema.results.jsonable import to_jsonable


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize("depth", [300, 5000])
def test_encoding_what_is_too_deep_is_a_type_error(depth):
    with pytest.raises(TypeError):
        encode(nested(depth))


def test_decoding_what_is_too_deep_is_a_value_error():
    with pytest.raises(ValueError, match="nested too deeply"):
        decode(b"[" * 1_000_000)


@pytest.mark.parametrize(
    "padding", ["", "1" * 100_000, [0.5] * 50_000], ids=["none", "text", "list"]
)
def test_a_long_integer_is_exact_in_a_frame_of_any_length(padding):
    for number in [2**63, 2**64 + 1, -(2**63) - 1, 10**400, 1e30, 7]:
        value = [padding, {"a": [number]}]
        assert repr(decode(encode(value))) == repr(value)


def test_a_schema_too_deep_to_search_for_headers_is_a_value_error():
    with pytest.raises(ValueError, match="nested too deeply"):
        mirrors_in({"anyOf": nested(5000)})


def test_only_lone_surrogates_are_replaced():
    assert sanitize_text("\ufeffa\ud800\U0001f600") == "\ufeffa\ufffd\U0001f600"


def test_only_an_empty_array_stands_for_an_object():
    given = [{"a": 1}, [], [{}], None, "", 0]
    assert list(map(as_object, given)) == [{"a": 1}, {}, None, None, None, None]


def test_a_header_may_write_an_integer_with_a_fraction_of_zero():
    for header in ("420", "420.", "420.00"):
        check_mirror("Mcp-Param-N", header, 420)
    for header in ("42", "4200", "42.0", "420.01"):
        with pytest.raises(HeaderMismatch):
            check_mirror("Mcp-Param-N", header, 420)


@pytest.mark.parametrize("gap", [b"", b" \n"])
@pytest.mark.parametrize("beside", [b"1", b"1" * 30, b'"%b"' % (b"x" * 200_000)], ids=len)
def test_arrays_that_orjson_could_not_safely_close_are_never_encoded(gap, beside):
    def frame(levels):
        return b'{"a":%b,"b":%b%b}' % (beside, b"[0," * levels + b"0", (b"]" + gap) * levels)

    assert decode(encode(decode(frame(24)))) == json.loads(frame(24))
    for levels in (25, 100):
        value = decode(frame(levels))
        assert json.loads(json.dumps(value)) == json.loads(frame(levels))
        for convert in (encode, to_jsonable):
            with pytest.raises(TypeError, match="nested too deeply"):
                convert(value)
    assert decode(b'["%b"]' % (b"]" * 99)) == ["]" * 99]
