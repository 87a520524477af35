"""Sets the OpenTelemetry SDK up to write each span to $SPANS, as a line of JSON."""

import atexit
import os

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

spans = open(os.environ["SPANS"], "a")  # noqa: SIM115
# Python 3.9 can crash as it warns, at its exit, of a file that is still open.
atexit.register(spans.close)
provider = TracerProvider()
exporter = ConsoleSpanExporter(
    out=spans,
    formatter=lambda span: span.to_json(indent=None) + "\n",
)
provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=50))
trace.set_tracer_provider(provider)
