"""Spans and metrics, with the real SDK."""

import json
import os
import threading

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from mcpgreen import Client, RpcError, Server
from mcpgreen.contrib import otel
from tests.support import ERAS, SERVE, SERVERS, STATELESS, eventually, run, run_python, write
from tests.support.postgres import postgres  # noqa: F401
from tests.support.web import Browser, Site
from tests.support.wire import text

PARENT = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"


def spans_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_one_trace_from_a_view_through_a_mount_and_a_worker_to_sql(postgres, tmp_path):  # noqa: F811
    write(
        tmp_path / "ledger.py",
        f"""
        import traced, psycopg
        from opentelemetry.instrumentation.psycopg import PsycopgInstrumentor
        from mcpgreen import Server

        PsycopgInstrumentor().instrument()
        server = Server("ledger")

        @server.tool(process=True)
        def total():
            with psycopg.connect(host={postgres.info.host!r}, user="postgres") as connection:
                return connection.cursor().execute("SELECT 7").fetchone()[0]
        """,
    )
    write(
        tmp_path / "gateway.py",
        f"""
        import traced
        from mcpgreen import Client, Server
        from mcpgreen.contrib import otel

        server = Server("gateway")
        command = {[*SERVE, "ledger.py", "--otel"]}
        otel.install(ledger := Client.stdio(command[0], command[1:], inherit_env=True))
        server.mount(ledger, "ledger_")
        """,
    )
    site = f"""
        import traced, django
        from django.conf import settings
        from django.http import HttpResponse
        from django.urls import path
        from opentelemetry.instrumentation.django import DjangoInstrumentor
        from mcpgreen import Client
        from mcpgreen.contrib import otel

        settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SECRET_KEY="x")
        django.setup()
        DjangoInstrumentor().instrument()
        command = {[*SERVE, "gateway.py", "--otel"]}
        otel.install(client := Client.stdio(command[0], command[1:], inherit_env=True))

        def view(request):
            return HttpResponse(client.call_tool("ledger_total").text)

        urlpatterns = [path("total", view)]
        from django.test import Client as Browser
        with client:
            print(Browser().get("/total").content.decode())
    """
    paths = os.pathsep.join([str(SERVERS), os.environ.get("PYTHONPATH", "")])
    env = {**os.environ, "SPANS": str(tmp_path / "spans"), "PYTHONPATH": paths}
    assert run_python(site, cwd=tmp_path, env=env).stdout == "7\n"
    by_id = {span["context"]["span_id"]: span for span in spans_in(tmp_path / "spans")}
    span, chain = next(each for each in by_id.values() if each["name"] == "SELECT"), []
    while span is not None:
        chain.append((span["name"], span["kind"].removeprefix("SpanKind.")))
        span = by_id.get(span["parent_id"])
    assert chain == [
        ("SELECT", "CLIENT"),
        ("tools/call total", "SERVER"),
        ("tools/call total", "CLIENT"),
        ("tools/call ledger_total", "SERVER"),
        ("tools/call ledger_total", "CLIENT"),
        ("GET total", "SERVER"),
    ]


def test_the_http_header_counts_with_and_without_the_sdk(tmp_path):
    def seen(site):
        browser = Browser(site, STATELESS)
        return text(browser.post("tools/call", {"traceparent": PARENT}, name="trace").json())

    with Site.serve("operated", cwd=SERVERS) as site:
        assert seen(site) == PARENT
        sent = Browser(site, STATELESS).post("tools/call", {"baggage": "a=b"}, name="baggage")
        assert text(sent.json()) == "none"
    target = write(tmp_path / "both.py", "import traced\nfrom operated import server")
    with Site.serve(target, "--otel", cwd=SERVERS, SPANS=str(tmp_path / "spans")) as site:
        inner = seen(site)
        (span,) = eventually(lambda: spans_in(tmp_path / "spans"))
    assert span["parent_id"] == "0x00f067aa0ba902b7"
    assert inner == f"{PARENT[:36]}{span['context']['span_id'][2:]}-01"
    assert span["attributes"] == {
        "mcp.method.name": "tools/call",
        "mcp.protocol.version": STATELESS,
        "gen_ai.tool.name": "trace",
        "gen_ai.operation.name": "execute_tool",
        "jsonrpc.request.id": "1",
        "client.address": "127.0.0.1",
        "network.transport": "tcp",
        "network.protocol.name": "http",
    }


@pytest.mark.parametrize("version", ERAS)
def test_a_clients_span_names_the_request_the_revision_and_the_server(tmp_path, version):
    spans, reader = InMemorySpanExporter(), InMemoryMetricReader()
    providers = {"tracer_provider": TracerProvider(), "meter_provider": MeterProvider([reader])}
    providers["tracer_provider"].add_span_processor(SimpleSpanProcessor(spans))
    target = write(tmp_path / "both.py", "import traced\nfrom operated import server")
    with Site.serve(target, "--otel", cwd=SERVERS, SPANS=str(tmp_path / "spans")) as site:
        client = Client.http(f"{site.url}?key=hunter2", protocol_versions=version)
        otel.install(client, **providers)
        with client:
            client.call_tool("trace")
            client.submit_tool("trace").result(10)
        ours = spans.get_finished_spans()
        eventually(lambda: len(spans_in(tmp_path / "spans")) == len(ours))
    theirs = {span["parent_id"]: span["attributes"] for span in spans_in(tmp_path / "spans")}
    assert ours[0].name in ("initialize", "server/discover")
    labels = {
        "mcp.protocol.version": version,
        "server.address": "127.0.0.1",
        "server.port": site.port,
        "network.transport": "tcp",
        "network.protocol.name": "http",
    }
    for span in ours:
        served = theirs[f"0x{span.context.span_id:016x}"]
        assert span.attributes["jsonrpc.request.id"] == served["jsonrpc.request.id"]
        assert served["mcp.protocol.version"] == version
        assert labels.items() <= dict(span.attributes).items()
        assert "hunter2" not in span.to_json()
    (resource,) = reader.get_metrics_data().resource_metrics
    ((metric,),) = [
        each.metrics for each in resource.scope_metrics if each.scope.name == "mcpgreen"
    ]
    for point in metric.data.data_points:
        assert labels.items() <= point.attributes.items()
        assert "jsonrpc.request.id" not in point.attributes


def test_a_span_of_a_client_on_stdio_has_no_address():
    spans, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    client = Client.stdio(SERVE[0], [*SERVE[1:], str(SERVERS / "operated.py")])
    otel.install(client, tracer_provider=provider)
    with client:
        assert dict(spans.get_finished_spans()[0].attributes) == {
            "mcp.method.name": "server/discover",
            "mcp.protocol.version": STATELESS,
            "jsonrpc.request.id": "1",
            "network.transport": "pipe",
        }


def test_failures_at_both_ends_in_spans_and_metrics(server):
    spans, reader, over = InMemorySpanExporter(), InMemoryMetricReader(), threading.Event()
    providers = {"tracer_provider": TracerProvider(), "meter_provider": MeterProvider([reader])}
    providers["tracer_provider"].add_span_processor(SimpleSpanProcessor(spans))
    server.mount(inner := Server("inner"))
    inner.tool(name="fine", thread=True)(lambda: 1)
    server.tool(name="crash")(lambda word: {}[word])
    server.tool(name="late", timeout=0.05)(lambda: over.wait(10))
    client = Client.in_process(server)
    for each in (server, server, inner, client):
        otel.install(each, **providers)
    with client:
        client.submit_tool("fine").result(10)
        client.call_tool("crash", {"word": "hunter2"})
        client.call_tool("late")
        over.set()
        with pytest.raises(RpcError):
            client.call_tool("made_up")
    calls = [each for each in spans.get_finished_spans() if each.name.startswith("tools/call")]
    assert sorted((s.name[11:], s.kind.name, s.attributes.get("error.type")) for s in calls) == [
        ("crash", "CLIENT", "tool_error"),
        ("crash", "SERVER", "tool_error"),
        ("fine", "CLIENT", None),
        ("fine", "SERVER", None),
        ("late", "CLIENT", "tool_error"),
        ("late", "SERVER", "timeout"),
        ("made_up", "CLIENT", "-32602"),
        ("made_up", "SERVER", "-32602"),
    ]
    assert all(each.status.is_ok != ("error.type" in each.attributes) for each in calls)
    assert "hunter2" not in "".join(each.to_json() for each in calls)
    (resource,) = reader.get_metrics_data().resource_metrics
    names = {
        metric.name: {
            (point.attributes.get("gen_ai.tool.name"), point.count)
            for point in metric.data.data_points
            if point.attributes["mcp.method.name"] == "tools/call"
        }
        for scope in resource.scope_metrics
        # Some versions of the SDK measure themselves too.
        if scope.scope.name == "mcpgreen"
        for metric in scope.metrics
    }
    known = {("fine", 1), ("crash", 1), ("late", 1)}
    assert names == {
        "mcp.server.operation.duration": {*known, (None, 1)},
        "mcp.client.operation.duration": {*known, ("made_up", 1)},
    }


def test_the_flag_says_when_there_is_no_sdk():
    assert "sets up the OpenTelemetry SDK" in run(*SERVE, SERVERS / "operated.py", "--otel").stderr


def test_a_server_that_uses_none_of_this_imports_none(spawn, tmp_path):
    source = """
        import sys, mcpgreen
        server = mcpgreen.Server("plain")
        server.tool(name="modules")(lambda: " ".join(sys.modules))
    """
    wire = spawn(*SERVE, write(tmp_path / "plain.py", source)).open()
    loaded = text(wire.call("modules"))
    for word in ("opentelemetry", "otel", "watchfiles", "toolbox", "ratelimits", "server.records"):
        assert word not in loaded


def test_a_tool_that_runs_in_its_callers_thread_is_inside_the_servers_span(server):
    spans, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    tracer = provider.get_tracer("test")
    server.tool(name="work")(lambda: tracer.start_span("query").end())
    otel.install(server, tracer_provider=provider)
    with Client.in_process(server) as client, tracer.start_as_current_span("view"):
        client.call_tool("work")
    named = {span.name: span for span in spans.get_finished_spans()}
    assert named["query"].parent == named["tools/call work"].context


def test_a_provider_that_was_given_is_flushed_when_the_server_stops(server):
    spans, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(spans, schedule_delay_millis=600_000))
    server.tool(name="work")(lambda: 1)
    otel.install(server, tracer_provider=provider)
    with Client.in_process(server) as client:
        client.call_tool("work")
    assert "tools/call work" in [span.name for span in spans.get_finished_spans()]
