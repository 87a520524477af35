from hypothesis import given, strategies as st

from mcpgreen.protocol.framing import OVERSIZE, EventParser, LineSplitter


def pieces(stream, cuts):
    cuts = sorted(cut for cut in cuts if 0 < cut < len(stream))
    return [stream[start:end] for start, end in zip([0, *cuts], [*cuts, len(stream)])]


@given(st.lists(st.text("ab", max_size=45).map(str.encode)), st.sets(st.integers(0, 200)))
def test_lines_do_not_depend_on_how_reads_are_cut(lines, cuts):
    splitter = LineSplitter(20)
    stream = b"".join(line + b"\n" for line in lines)
    found = [line for piece in pieces(stream, cuts) for line in splitter.feed(piece)]
    assert found + splitter.finish() == [line if len(line) <= 20 else OVERSIZE for line in lines]


@given(st.sampled_from([b"\n", b"\r\n", b"\r"]), st.sets(st.integers(0, 150)))
def test_events_do_not_depend_on_how_reads_are_cut(newline, cuts):
    lines = [b": comment", b"", b"id: 1", b"retry: 500", b"data:", b"", b"data: a", b"data:b", b""]
    lines += [b"event: other", b"data: no", b"", b"data: " + b"x" * 21, b"", b"id: 2", b"data: cut"]
    parser = EventParser(20)
    frames = [frame for piece in pieces(newline.join(lines), cuts) for frame in parser.feed(piece)]
    assert (frames, parser.last_id, parser.retry_seconds) == ([b"a\nb", OVERSIZE], "1", 0.5)
