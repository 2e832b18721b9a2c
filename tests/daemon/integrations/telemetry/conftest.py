import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
)


class Export:
    def __init__(self, path, headers, body):
        self.path = path
        self.headers = headers
        self.body = body
        (resource,) = ExportMetricsServiceRequest.FromString(body).resource_metrics
        self.resource = _get_labels(resource.resource)
        self.metrics = {
            metric.name: metric for scope in resource.scope_metrics for metric in scope.metrics
        }

    def get_points(self, name):
        """Return the values of the metric `name`, keyed by their label values in key order."""
        metric = self.metrics.get(name)
        if not metric:
            return {}
        return {
            tuple(_get_labels(point).values()): getattr(point, point.WhichOneof("value"))
            for point in getattr(metric, metric.WhichOneof("data")).data_points
        }


def _get_labels(message):
    return dict(sorted((pair.key, pair.value.string_value) for pair in message.attributes))


class FakeCollector(ThreadingHTTPServer):
    """A fake OTLP collector. `response` is an HTTP status, or "endless" for an endless body."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.exports = []
        self.response = 200
        self.closing = threading.Event()

    def get_latest_points(self, name):
        return self.exports[-1].get_points(name) if self.exports else {}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        response = self.server.response
        self.server.exports.append(Export(self.path, self.headers, body))
        with suppress(OSError):
            self.send_response(200 if response == "endless" else response)
            self.end_headers()
            while response == "endless" and not self.server.closing.wait(0.05):
                self.wfile.write(b"\0")

    def log_message(self, *_):
        pass


@pytest.fixture
def collector():
    with FakeCollector() as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.closing.set()
        server.shutdown()
