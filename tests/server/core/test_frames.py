import json

import psutil
import pytest
from hypothesis import given, settings, strategies as st

from tests.support import STATELESS, size
from tests.support.wire import code, text

LIMIT = 1_048_576
PING = b'{"jsonrpc":"2.0","id":7,"method":"ping"}'
PONG = {"jsonrpc": "2.0", "id": 7, "result": {}}


def refusal(wire, line):
    wire.write(line + b"\n")
    reply = wire.read()
    wire.ping()
    assert not wire.others
    return code(reply), reply.get("id", "absent")


def test_what_is_not_json_is_a_parse_error(wire):
    for line in [b"hello", b"{", b'{"a":"\xff"}', b"\x00", b'{"id":NaN}', b"[1e999]", PING + PING]:
        assert refusal(wire, line) == (-32700, None), line


def test_an_invalid_request_keeps_its_id_where_that_is_valid(wire):
    for line, id in [
        (b"7", None),
        (b'"ping"', None),
        (b"null", None),
        (b"{}", None),
        (b'{"id":1,"method":"ping"}', 1),
        (b'{"jsonrpc":"1.0","id":"a","method":"ping"}', "a"),
        (b'{"jsonrpc":"2.0","id":2,"method":"ping","params":[1]}', 2),
        (b'{"jsonrpc":"2.0","id":3,"method":"ping","params":null}', 3),
        (b'{"jsonrpc":"2.0","id":4,"method":5}', 4),
        (b'{"jsonrpc":"2.0","id":5}', 5),
    ]:
        assert refusal(wire, line) == (-32600, id), line


def test_ids(wire):
    for id in (b"null", b"true", b"1.5", b"[]", b"{}"):
        assert refusal(wire, PING.replace(b"7", id)) == (-32600, None)
    for id in (0, "", -1, 2**70):
        assert wire.ask("ping", id=id) == {**PONG, "id": id}


def test_an_unknown_id_is_left_out_in_the_stateless_era(kitchen):
    assert refusal(kitchen(version=STATELESS), b"{") == (-32700, "absent")


def test_an_id_in_flight_is_refused_and_the_first_request_is_unharmed(wire):
    id = wire.begin("hold")
    assert code(wire.ask("ping", id=id)) == -32600
    wire.call("open_gate")
    assert text(wire.reply(id)) == "passed"
    assert wire.ask("ping", id=id)["result"] == {}


@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
def test_a_line_of_exactly_the_limit_is_served(wire, ending):
    wire.write(PING.ljust(LIMIT) + ending)
    assert wire.read() == PONG
    assert refusal(wire, PING.ljust(LIMIT + 1)) == (-32600, None)


def test_a_longer_line_is_drained_in_constant_memory(wire):
    process = psutil.Process(wire.process.pid)
    before = process.memory_info().rss
    for _ in range(200):
        wire.write(b"x" * LIMIT)
    assert process.memory_info().rss - before < 20 * LIMIT
    wire.write(b"\n")
    error = {"code": -32600, "message": "Invalid Request: frame exceeds 1048576 bytes."}
    assert wire.read() == {"jsonrpc": "2.0", "id": None, "error": error}
    wire.ping()


def test_deep_nesting_is_an_error(wire):
    assert refusal(wire, b"[" * 100_000 + b"]" * 100_000) == (-32700, None)
    deep = json.loads("[" * 600 + "]" * 600)
    assert wire.call("echo", value=deep)["result"]["isError"]
    assert wire.call("add", a=deep)["result"]["isError"]
    level = b"[" * 1000 + b"]" * 1000
    line = b'{"jsonrpc":"2.0","id":1,"method":"logging/setLevel","params":{"level":%b}}' % level
    assert refusal(wire, line) == (-32602, 1)


def test_untidy_lines_are_as_if_clean(wire):
    wire.write(b"\n\r\n  \n\xef\xbb\xbf" + PING + b"\r\n\xef\xbb\xbf\n")
    assert wire.read() == PONG
    for byte in PING + b"\n":
        wire.write(bytes([byte]))
    assert wire.read() == PONG
    wire.write(PING)
    assert wire.finish() == [PONG]


@pytest.mark.parametrize("number", [2**63, 2**64, -(2**63) - 1, 10**400])
def test_big_integers_are_exact_both_ways(wire, number):
    assert text(wire.call("add", a=number, b=1)) == str(number + 1)
    assert wire.call("echo", value={"n": number})["result"]["structuredContent"] == {"n": number}


def test_lone_surrogates_and_nan(serve):
    wire = serve(r"""
        import os
        server.tool(lambda text: {"text": text, "length": len(text)}, name="measure")
        server.tool(lambda: os.fsdecode(b"caf\xe9"), name="file")
        server.tool(lambda: {"a": float("nan"), "b": [float("-inf")]}, name="nan")
    """)
    measured = wire.call("measure", text="a\ud83d")["result"]["structuredContent"]
    assert measured == {"text": "a\ufffd", "length": 2}
    assert text(wire.call("file")) == "caf\ufffd"
    assert text(wire.call("nan")) == '{"a":null,"b":[null]}'


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26"])
def test_a_batch_is_answered_in_order_on_separate_lines(kitchen, version):
    wire = kitchen(version=version)
    add = wire.message("tools/call", id=1, name="add", arguments={"a": 5})
    wire.send([add, {"jsonrpc": "2.0", "method": "test/note"}, 3, wire.message("ping", id=2)])
    assert [wire.read()["id"] for _ in range(3)] == [1, None, 2]
    assert refusal(wire, b"[]") == (-32600, None)


@pytest.mark.parametrize("version", ["2025-06-18", "2025-11-25", STATELESS])
def test_a_batch_is_one_error_in_later_revisions(kitchen, version):
    assert refusal(kitchen(version=version), b"[%b,%b]" % (PING, PING))[0] == -32600


def test_strays_are_logged_and_ignored(wire):
    wire.send({"jsonrpc": "2.0", "id": 99, "result": {}})
    wire.send({"jsonrpc": "2.0", "id": None, "error": {"code": 1, "message": ""}})
    wire.notify("notifications/unheard_of")
    assert wire.finish() == []
    assert "id 99" in wire.stderr
    assert "notifications/unheard_of" in wire.stderr


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=5,
)
PARAMETERS = "name arguments uri cursor level ref argument _meta requestId requestState"
METHODS = "ping initialize tools/call tools/list resources/read resources/subscribe prompts/get "
METHODS += "completion/complete logging/setLevel server/discover notifications/cancelled"
near_misses = st.fixed_dictionaries(
    {"jsonrpc": st.just("2.0"), "method": st.sampled_from(METHODS.split())},
    optional={"params": st.dictionaries(st.sampled_from(PARAMETERS.split()), json_values)},
)


def test_any_bytes_in_any_reads_leave_no_request_unanswered(wire):
    @settings(max_examples=size(100, 300))
    @given(st.lists(st.binary() | json_values | near_misses, max_size=6), st.data())
    def check(pieces, data):
        stream, owed = b"", []
        for piece in pieces:
            is_request = isinstance(piece, dict) and "method" in piece
            valid = wire.message("tools/call", name="add", arguments={"a": 1})
            lines = [piece, valid]
            if is_request:
                lines.append({**piece, "id": f"odd {valid['id']}"})
            for line in lines:
                encoded = line if isinstance(line, bytes) else json.dumps(line).encode()
                stream += encoded + b"\n"
                is_json = b"NaN" not in encoded and b"Infinity" not in encoded
                if line is not piece and is_json:
                    owed.append(line["id"])
        cuts = sorted(data.draw(st.sets(st.integers(0, len(stream)), max_size=8)))
        for start, end in zip([0, *cuts], [*cuts, len(stream)]):
            wire.write(stream[start:end])
        for id in owed:
            reply = wire.reply(id)
            assert text(reply) == "1" if isinstance(id, int) else "Internal" not in str(reply)
        wire.others.clear()

    check()
    wire.finish()
    assert "Traceback" not in wire.stderr
