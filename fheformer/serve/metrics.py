"""What a server tells Prometheus. Nothing here names a client, a key or a job."""

from __future__ import annotations

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (1, 3, 10, 30, 100, 300, 1000, 3000)
_OUTCOMES = ("done", "failed", "cancelled")
_REFUSALS = (400, 401, 403, 404, 405, 408, 409, 413, 416, 429, 503, 507)


class Metrics:
    def __init__(self) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self.jobs = Counter("fheformer_jobs", "Jobs that ended", ["outcome"], registry=own)
        self.refusals = Counter("fheformer_refusals", "Calls refused", ["status"], registry=own)
        # A series that appears only with its first event hides that event from `rate`.
        for outcome in _OUTCOMES:
            self.jobs.labels(outcome)
        for status in _REFUSALS:
            self.refusals.labels(status)
        self.seconds = Histogram(
            "fheformer_job_seconds", "Time to run a job", buckets=_SECONDS, registry=own
        )
        self.queue = Gauge("fheformer_queue_jobs", "Jobs that wait or run", registry=own)
        self.key_sets = Gauge("fheformer_key_sets", "Sets of keys on disk", registry=own)
        self.key_memory = Gauge("fheformer_key_memory_bytes", "Keys in memory", registry=own)
