"""The metrics that both daemons have, and shorthands for making any."""

from collections.abc import Iterator, Mapping
from typing import Any, get_args

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from crsd.daemon.shell import Daemon
from crsd.protocol.codec import Fault
from crsd.version import VERSION

Values = float | Mapping[Any, float]
"""One value, or values by label. With several labels, each key is a tuple."""

OUTCOMES = ("succeeded", "failed", "refused", "unknown")


def _filled(family: CounterMetricFamily | GaugeMetricFamily, values: Values) -> Metric:
    for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
        family.add_metric([str(part) for part in (key if isinstance(key, tuple) else (key,))], float(value))
    return family


def gauge(name: str, meaning: str, values: Values, *labels: str) -> Metric:
    return _filled(GaugeMetricFamily(f"crsd_{name}", meaning, labels=labels), values)


def counter(name: str, meaning: str, values: Values, *labels: str) -> Metric:
    return _filled(CounterMetricFamily(f"crsd_{name}", meaning, labels=labels), values)


def daemon_metrics(daemon: Daemon, storage_error: str) -> Iterator[Metric]:
    """Counters start at 0 for every known label, so that `increase` sees the first event."""
    settings, inbox = daemon.settings, daemon.inbox
    who = {(VERSION, daemon.kind, settings.cluster, settings.node): 1}
    yield gauge("build_info", "The release, and who this daemon is.", who, "version", "role", "cluster", "node")
    connected = {url: bool(link.connection) and url == link.url for link in daemon.links for url in link.urls}
    yield gauge("broker_connected", "Whether it is connected to this broker.", connected, "broker")
    yield gauge("storage_ok", "Whether the last write to state_dir succeeded.", not storage_error)
    yield gauge("config_current", "0 if a reload failed, or changed what needs a restart.", daemon.config_is_current)
    yield counter("messages_received", "Messages received, dropped ones included.", inbox.received)
    dropped = {fault: inbox.dropped[fault] for fault in get_args(Fault)}
    yield counter("messages_dropped", "Messages dropped on receipt.", dropped, "reason")
    errors = {kind: daemon.errors[kind] for kind in ("internal", "unsent", "unlogged")}
    yield counter("errors", "Bugs caught, and messages or log lines dropped for a limit.", errors, "kind")
