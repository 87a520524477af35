import pytest

from mcpgreen import RpcError, Server
from tests.support import SERVE, run, write
from tests.support.wire import text


def fail(kind: str = "value"):
    raise {
        "value": UnicodeError("Not a number."),
        "key": KeyError("sku"),
        "empty": ValueError(),
        "other": OSError("secret"),
    }[kind]


def test_the_chosen_messages_reach_the_model(server, connect):
    crashes = []
    server.on_error(crashes.append)
    server.user_errors(ValueError, KeyError)
    server.tool(fail)
    server.prompt(fail)
    server.resource("app://fail", fail)
    server.method("app/fail")(lambda params, ctx: fail())
    client = connect(server)
    said = [client.call_tool("fail", {"kind": kind}).text for kind in ("value", "key", "empty")]
    assert said == ["Not a number.", "KeyError: 'sku'", "ValueError"]
    for ask, target in [
        (client.get_prompt, "fail"),
        (client.read_resource, "app://fail"),
        (client.request, "app/fail"),
    ]:
        with pytest.raises(RpcError, match="Not a number"):
            ask(target)
    assert not crashes
    assert client.call_tool("fail", {"kind": "other"}).text.startswith("Internal error")


def test_they_reach_into_a_mounted_server_and_not_out_of_it(server, connect):
    inner = Server("inner")
    server.user_errors(KeyError)
    inner.user_errors(ValueError)
    server.tool(fail)
    inner.tool(fail)
    server.mount(inner, "inner_")
    client = connect(server)
    assert client.call_tool("inner_fail").text == "Not a number."
    assert client.call_tool("inner_fail", {"kind": "key"}).text == "KeyError: 'sku'"
    assert client.call_tool("fail").text.startswith("Internal error")


@pytest.mark.parametrize("kind", ["ValueError", ValueError(), KeyboardInterrupt, int])
def test_only_exception_classes_are_taken(server, kind):
    with pytest.raises(TypeError, match="exception classes"):
        server.user_errors(kind)


def test_the_flag(spawn, tmp_path):
    source = """
        class Closed(Exception): ...
        def parse(): int("x")
        def enter(): raise Closed("Come back at nine.")
    """
    write(tmp_path / "old.py", source)
    command = [*SERVE, "old", "--expose", "--user-errors"]
    wire = spawn(*command, "ValueError, old.Closed", cwd=tmp_path).open()
    assert text(wire.call("parse")).startswith("invalid literal")
    assert text(wire.call("enter")) == "Come back at nine."
    for name, complaint in [("Closed", "cannot find Closed"), ("old.parse", "not an exception")]:
        done = run(*command, name, cwd=tmp_path)
        assert done.returncode
        assert complaint in done.stderr
        assert "Traceback" not in done.stderr
