"""The Prometheus page, as a function of snapshots."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from livetaps import __version__, errors, wire
from livetaps.politeness import politely
from livetaps.server.figures import Row, Snapshot, foremost
from livetaps.server.tally import BUCKETS

Family = type[CounterMetricFamily] | type[GaugeMetricFamily]
Counter, Gauge = CounterMetricFamily, GaugeMetricFamily

# By the key in a snapshot: the metric's kind, name and meaning. One whose value is a map has a label too.
_OF_SERVICE: dict[str, tuple[Family, str, str, tuple[str, ...]]] = {
    "healthy": (Gauge, "healthy", "1 if the health check passes, or else 0.", ()),
    "samples": (Counter, "samples", "Samples taken by all streams.", ()),
    "refusals": (Counter, "refusals", "Requests and feed messages that were refused.", ("code",)),
    "events": (Counter, "events", "Events of all streams.", ("event",)),
    "journal_lag_seconds": (Gauge, "journal_lag_seconds", "How long a write has waited for the disk.", ()),
    "journal_lag_samples": (Gauge, "journal_lag_samples", "Samples taken and not yet on disk.", ()),
    "journal_bytes": (Gauge, "journal_bytes", "The size of all the journals.", ()),
    "waiting_bytes": (Gauge, "waiting_bytes", "Requests that wait behind busy streams.", ("socket",)),
    "states": (Gauge, "streams", "Streams in each state.", ("state",)),
    "stalled": (Gauge, "streams_stalled", "Streams whose step is too small for their error.", ()),
    "alerting": (Gauge, "streams_alerting", "Streams that are past a threshold of their own.", ()),
}
_OF_STREAM: dict[str, tuple[Family, str, str]] = {
    "count": (Counter, "stream_samples", "Samples that the stream has taken in its life."),
    "mse": (Gauge, "stream_mse", "The recent mean of the squared error."),
    "reduction_db": (Gauge, "stream_reduction_db", "How far the error is below d, in dB."),
    "mu": (Gauge, "stream_step", "The present step size, mu."),
    "novelty": (Gauge, "stream_novelty", "About 1 or less while nothing is new."),
    "stalled": (Gauge, "stream_stalled", "1 if the error has risen and the step is too small to answer."),
    "alerts": (Gauge, "stream_alerts", "How many of the stream's thresholds are crossed."),
    "lag": (Gauge, "stream_journal_lag_samples", "Samples that the stream has taken, not yet on disk."),
}
_CODES = [
    kind.code for kind in vars(errors).values() if isinstance(kind, type) and issubclass(kind, errors.Refused)
]


def page(snapshots: Sequence[Snapshot], most: int, webhook: Mapping[str, int] | None = None) -> list[Metric]:
    """At most `most` streams have series of their own.

    Several snapshots are told apart by the label `shard`, since a sum of counters would hide one's restart.
    """
    rows = foremost((row for snapshot in snapshots for row in snapshot["streams"]), most)
    left_out = sum(sum(snapshot["states"].values()) for snapshot in snapshots) - len(rows)
    metrics = [
        _family(Gauge, "build_info", "The version of livetaps.", ["version"], [([__version__], 1)]),
        *_of_service(snapshots),
        _family(Gauge, "streams_unlabelled", "Streams with no series of their own.", [], [([], left_out)]),
        *_of_streams(rows),
    ]
    if webhook is not None:
        outcomes = (([outcome], count) for outcome, count in webhook.items())
        metrics.append(_family(Counter, "webhook_events", "Events for the webhook.", ["outcome"], outcomes))
    return metrics


def _of_service(snapshots: Sequence[Snapshot]) -> Iterator[Metric]:
    shard = ["shard"] if len(snapshots) > 1 else []
    shards = [([str(index)] if shard else [], _filled(each)) for index, each in enumerate(snapshots)]
    for key, (kind, name, meaning, label) in _OF_SERVICE.items():
        if label:
            values = [([*at, which], value) for at, each in shards for which, value in each[key].items()]
        else:
            values = [(at, each[key]) for at, each in shards]
        yield _family(kind, name, meaning, [*shard, *label], values)

    latency = HistogramMetricFamily(
        "livetaps_request_duration_seconds", "From reading a request to answering it.", labels=[*shard, "op"]
    )
    ends = [*map(floatToGoString, BUCKETS), "+Inf"]
    for at, each in shards:
        for op, times in each["latency"].items():
            buckets = list(zip(ends, accumulate(times["buckets"]), strict=True))
            latency.add_metric([*at, op], buckets, times["seconds"])
    yield latency


def _filled(snapshot: Snapshot) -> Snapshot:
    """A counter must be seen at zero, or `increase` misses its first rise."""
    return snapshot | {
        "healthy": snapshot["fault"] is None,
        "refusals": dict.fromkeys(_CODES, 0) | snapshot["refusals"],
        "events": dict.fromkeys(wire.EVENTS, 0) | snapshot["events"],
    }


def _of_streams(rows: list[Row]) -> Iterator[Metric]:
    states = (([row["stream"], row["state"]], 1) for row in rows)
    yield _family(
        Gauge, "stream_state", "1 for the state that the stream is in.", ["stream", "state"], states
    )
    for key, (kind, name, meaning) in _OF_STREAM.items():
        known = (([row["stream"]], row[key]) for row in rows if row[key] is not None)
        yield _family(kind, name, meaning, ["stream"], known)


def _family(
    kind: Family, name: str, meaning: str, labels: list[str], values: Iterable[tuple[list[str], float]]
) -> Metric:
    family = kind(f"livetaps_{name}", meaning, labels=labels)
    for labelled, value in politely(values):
        family.add_metric(labelled, value)
    return family
