"""Prometheus metrics. Every label comes from the service or its config, never from a request."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import Scope

_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300)


class Monitor:
    def __init__(self) -> None:
        self.registry = kept = CollectorRegistry()
        ProcessCollector(registry=kept)
        self.fits = Counter("transsmap_fits", "Fits that ended.", ["outcome"], registry=kept)
        self.fitting = Gauge("transsmap_fits_in_progress", "Fits running or waiting.", registry=kept)
        self._rows = Counter("transsmap_prediction_rows", "Rows asked about.", ["outcome"], registry=kept)
        self.source_up = Gauge(
            "transsmap_source_up", "Whether the last pull gave a good release.", ["site"], registry=kept
        )
        self._requests = Histogram(
            "transsmap_request_seconds", "Time to answer.", ["route", "status"], registry=kept, buckets=_SECONDS
        )

    def count_rows(self, asked: int, *, failed: int) -> None:
        self._rows.labels("predicted").inc(asked - failed)
        self._rows.labels("failed").inc(failed)

    def count_reply(self, scope: Scope, status: int, seconds: float) -> None:
        self._requests.labels(getattr(scope.get("route"), "path", "other"), status).observe(seconds)
