"""What a server tells Prometheus."""

from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
SAMPLES = tuple(2**power for power in range(13))


class Metrics:
    """Labels hold only route patterns and loaded models' names, so their number is bounded."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.labelled = cache(lambda metric, *labels: metric.labels(*labels))
        """The same as `labels`, without its checks and its lock."""
        self.requests = self._counter("requests", "Answered requests.", "route", "status")
        self.latency = self._histogram("request_seconds", "Time to answer.", SECONDS, "route")
        self.waits = self._histogram("queue_wait_seconds", "Time before the engine.", SECONDS)
        self.batch_size = self._histogram("batch_size", "Samples per pass.", SAMPLES, "model")
        self.engine_seconds = self._counter("engine_seconds", "Time in the engine.", "device")
        self.engine_failures = self._counter("engine_failures", "Failed passes.", "device")
        self.samples = self._counter("samples", "Samples predicted.", "model")
        self.fallbacks = self._counter("fallbacks", "Samples given to the solver.", "model")
        self.refusals = self._counter("refusals", "Samples refused.", "model")
        self.jobs = self._counter("jobs", "Jobs that ended here.", "status")
        self.queue_requests = self._gauge("queue_requests", "Requests that need the engine.")
        self.queue_seconds = self._gauge("queue_seconds", "Estimated work left for the engine.")
        self.queue_bytes = self._gauge("queue_bytes", "Memory held by requests in progress.")
        self.solver_requests = self._gauge("solver_requests", "Requests that need the solver.")
        self.busy_threads = self._gauge("busy_threads", "Slow work on a thread.", "kind")
        self.models = self._gauge("models", "Models being served.")
        self.failed_bundles = self._gauge("failed_bundles", "Bundles that did not load.")

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self.labelled(self.requests, route, status).inc()
        self.labelled(self.latency, route).observe(seconds)

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(name, text, labels, namespace="fieldcast", registry=self.registry)

    def _gauge(self, name: str, text: str, *labels: str) -> Gauge:
        return Gauge(name, text, labels, namespace="fieldcast", registry=self.registry)

    def _histogram(
        self, name: str, text: str, buckets: tuple[float, ...], *labels: str
    ) -> Histogram:
        return Histogram(
            name, text, labels, namespace="fieldcast", registry=self.registry, buckets=buckets
        )
