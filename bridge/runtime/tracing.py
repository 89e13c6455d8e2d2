"""One trace from intake to send. Its context travels between processes on the record."""

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from bridge.values.errors import ConfigError

_UNTRACED = nullcontext()


class Tracing:
    """Costs nothing unless the process has an OpenTelemetry provider when the gateway opens."""

    def __init__(self) -> None:
        api = sys.modules.get("opentelemetry.trace")
        self._on = bool(api) and hasattr(api and api.get_tracer_provider(), "add_span_processor")

    def span(
        self, name: str, parent: str | None, route: str, record: int | None = None
    ) -> AbstractContextManager[str | None]:
        """Gives the span's W3C `traceparent`."""
        return _span(name, parent, route, record) if self._on else _UNTRACED


@contextmanager
def _span(name: str, parent: str | None, route: str, record: int | None) -> Iterator[str | None]:
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    propagator = TraceContextTextMapPropagator()
    with trace.get_tracer("threadbridge").start_as_current_span(
        name,
        propagator.extract({"traceparent": parent}) if parent else None,
        attributes={"threadbridge.route": route}
        | ({"threadbridge.record": str(record)} if record else {}),
        # An exception's message may quote a participant.
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        carrier: dict[str, str] = {}
        propagator.inject(carrier)
        try:
            yield carrier.get("traceparent")
        except Exception as error:
            span.set_status(trace.StatusCode.ERROR, type(error).__name__)
            raise


def export_traces() -> None:
    """Send traces over OTLP, if OpenTelemetry's own variables say where."""
    if not any(
        map(os.getenv, ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"))
    ):
        return
    try:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        raise ConfigError("exporting traces needs the extra threadbridge[otel]") from None
    os.environ.setdefault("OTEL_SERVICE_NAME", "threadbridge")
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
