"""What a server says goes through the standard loggers, and to stderr."""

import logging
import queue
import re
import threading

import pytest

from tests.support import PATIENCE, eventually
from tests.support.wire import text

BOOM = """
    @server.tool
    def boom():
        raise KeyError("hunter2")
"""


def test_caplog_and_on_error_have_the_reference_and_no_secret(server, connect, caplog, capfd):
    crashes = []
    server.on_error(crashes.append)
    server.tool(name="boom")(lambda: {}["hunter2"])
    shown = connect(server).call_tool("boom").text
    (record,) = [each for each in caplog.records if each.name == "mcpgreen.server"]
    assert (record.levelno, record.exc_info) == (logging.ERROR, None)
    assert record.reference == crashes[0].mcpgreen_reference
    assert record.reference in shown
    assert "hunter2" not in caplog.text
    assert capfd.readouterr().err.count(record.reference) == 1


@pytest.mark.parametrize(
    ("set_up", "on_stderr"),
    [
        ("pass", ["mcpgreen: "]),
        ("logging.basicConfig(format='theirs: %(message)s')", ["theirs: "]),
        ("logging.basicConfig(filename='/dev/null')", ["mcpgreen: "]),
        ("logging.getLogger('mcpgreen').addHandler(logging.FileHandler('/dev/null'))", []),
        ("logging.getLogger('mcpgreen').setLevel('CRITICAL')", []),
        ("logging.getLogger('mcpgreen.server').disabled = True", ["mcpgreen: "]),
    ],
)
def test_stderr_has_a_line_once_unless_the_program_takes_it(serve, set_up, on_stderr):
    wire = serve(f"    import logging\n    {set_up}\n{BOOM}")
    wire.call("boom")
    wire.finish()
    assert re.findall(r"^(.*)tools/call boom failed", wire.stderr, re.M) == on_stderr


def test_djangos_handlers_hear_and_may_wait(serve, tmp_path):
    source = f"""
    import logging, time, django
    from django.conf import settings

    class Slow(logging.FileHandler):
        def emit(self, record):
            time.sleep(0.01)
            super().emit(record)

    handlers = {{"file": {{"()": Slow, "filename": {str(tmp_path / "log")!r}}}}}
    loggers = {{"mcpgreen": {{"handlers": ["file"]}}}}
    settings.configure(LOGGING={{"version": 1, "handlers": handlers, "loggers": loggers}})
    django.setup()
    {BOOM}
    """
    wire = serve(source, "--debug")
    # The hub reports this one.
    wire.notify("notifications/unheard_of")
    reference = re.search(r"reference (\w+)", text(wire.call("boom")))[1]
    eventually(lambda: "unheard_of" in (tmp_path / "log").read_text())
    assert re.search(f"{reference}.*Traceback.*hunter2", (tmp_path / "log").read_text(), re.S)
    assert wire.stderr == ""


@pytest.mark.parametrize("flags", [(), ("--no-patch",)])
def test_a_slow_handler_does_not_hold_the_answer_and_may_finish_at_shutdown(serve, tmp_path, flags):
    gate, log = tmp_path / "gate", tmp_path / "log"
    source = f"""
    import logging, os, time

    class Slow(logging.FileHandler):
        def emit(self, record):
            while not os.path.exists({str(gate)!r}):
                time.sleep(0.01)
            # Long enough for the server to start shutting down.
            time.sleep(0.3)
            super().emit(record)

    logging.getLogger("mcpgreen").addHandler(Slow({str(log)!r}))
    {BOOM}
    """
    wire = serve(source, *flags)
    reference = re.search(r"reference (\w+)", text(wire.call("boom")))[1]
    gate.touch()
    assert wire.finish() == []
    assert reference in log.read_text()
    assert wire.stderr == ""


@pytest.mark.parametrize("flags", [(), ("--no-patch",)])
def test_a_report_that_never_ends_does_not_hold_up_the_exit(serve, flags):
    source = f"""
    import logging, time

    class Stuck(logging.Handler):
        def handle(self, record):
            if record.levelno >= logging.ERROR:
                time.sleep(3600)

    logging.getLogger("mcpgreen").addHandler(Stuck())
    {BOOM}
    """
    wire = serve(source, *flags)
    assert "reference" in text(wire.call("boom"))
    wire.process.terminate()
    # A shield in the handler itself would be given the whole `drain_timeout`.
    assert wire.process.wait(PATIENCE / 2) == 0


@pytest.mark.parametrize("raise_errors", [False, True])
def test_a_slow_error_tracker_does_not_hold_the_answer(server, connect, raise_errors):
    answered, tracked, records = threading.Event(), queue.Queue(), queue.Queue()
    server.on_error(lambda error: tracked.put((answered.wait(PATIENCE), error.mcpgreen_reference)))
    server.on_call(lambda record: record.name and records.put(record))
    server.tool(name="boom")(lambda: {}["hunter2"])
    client = connect(server, raise_errors=raise_errors)
    if raise_errors:
        with pytest.raises(KeyError):
            client.call_tool("boom")
    else:
        assert client.call_tool("boom").is_error
    record = records.get(timeout=PATIENCE)
    answered.set()
    assert record.outcome == "error"
    assert tracked.get(timeout=PATIENCE) == (True, record.reference)
