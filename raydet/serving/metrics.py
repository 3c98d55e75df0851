"""The endpoint's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from raydet.serving.fusion import Reply

SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.requests = Histogram(
            "raydet_request_seconds",
            "Time to answer /v1/detect.",
            ["status"],
            registry=registry,
            buckets=SECONDS,
        )
        self.pending = Gauge("raydet_pending_images", "Images in progress.", registry=registry)
        self.partial = Counter(
            "raydet_partial_answers", "Images answered without some members.", registry=registry
        )
        self.latency = Histogram(
            "raydet_member_seconds",
            "Time to a member's answer, with queueing.",
            ["member"],
            registry=registry,
            buckets=SECONDS,
        )
        self.failures = Counter(
            "raydet_member_failures",
            "Images that a member did not answer.",
            ["member", "cause"],
            registry=registry,
        )
        self.retries = Counter(
            "raydet_member_retries", "Calls caught on a dying replica.", ["member"], registry=registry
        )
        self.replicas = Gauge("raydet_member_replicas", "Running replicas.", ["member"], registry=registry)
        self.rollouts = Counter("raydet_rollouts", "Bundles offered.", ["outcome"], registry=registry)

    def count(self, reply: Reply) -> None:
        """Record how each member did on an image."""
        for member, outcome in reply.outcomes.items():
            if outcome.retries:
                self.retries.labels(member).inc(outcome.retries)
            if outcome.failure:
                self.failures.labels(member, outcome.failure).inc()
            else:
                self.latency.labels(member).observe(outcome.seconds)
        if reply.answer and reply.missing:
            self.partial.inc()

    def text(self) -> bytes:
        return generate_latest(self.registry)
