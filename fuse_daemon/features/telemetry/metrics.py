"""The Prometheus metrics that metrics.yml lists.

A sample only adds to plain numbers, on the event loop. The library's part comes at a scrape.
"""

import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.resources import files
from itertools import accumulate

import yaml
from msgspec import Struct, field
from msgspec.structs import replace
from prometheus_client import Metric, ProcessCollector
from prometheus_client.exposition import choose_encoder
from prometheus_client.samples import Exemplar
from prometheus_client.utils import floatToGoString

from fuse_daemon.core.config.sections.observability import MetricsSection as Settings
from fuse_daemon.features.telemetry.labels import OVERFLOW, LabelLimiter
from fuse_daemon.features.telemetry.meter import Meter
from fuse_daemon.features.telemetry.steps import SpanContext

# A metric's name, then its label values.
Key = tuple[str, ...]
_TABLE = yaml.safe_load(files(__package__).joinpath("metrics.yml").read_text())
_DIMENSIONS = {"tenant_id": "tenant", "model": "model", "tool": "tool"}
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900)
_OWN_BOUNDS = {
    "model_call_attempts": (1, 2, 3, 4, 5, 8),
    "event_projection_duration_seconds": (1e-5, 5e-5, 1e-4, 5e-4, 1e-3, 1e-2),
}


class _Series(Struct):
    tenant: str
    value: float = 0
    samples: int = 0
    # The rest is a histogram's. Its counts are by bucket, and the last has no bound.
    bounds: Sequence[float] = ()
    counts: list[int] = field(default_factory=list)
    # By bucket: the latest trace id, value and time.
    exemplars: dict[int, tuple[int, float, float]] = field(default_factory=dict)


class Metrics(Meter):
    def __init__(self, settings: Settings, admitted: Mapping[str, LabelLimiter]) -> None:
        self._admitted, self._bounds = admitted, settings.histogram_buckets or _SECONDS
        self._left_out = _DIMENSIONS.keys() - (settings.labels or _DIMENSIONS)
        # By the key that is given, and by the key that is shown. Several may share a series.
        self._given: dict[Key, _Series] = {}
        self._shown: dict[Key, _Series] = {}
        for dimension, it in admitted.items():
            self.set(("metrics_label_admitted_values", dimension), len(it.values))
            self.set(("metrics_label_budget", dimension), it.budget)
        # `increase` cannot see the first step of a series, and the alerts need that of these.
        self.set(("observability_log_reopens_total", "error"), 0)
        for tenant in admitted["tenant"].values:
            self.set(("lease_takeovers_total", tenant), 0)
            self.set(("sandbox_starts_total", tenant, "error"), 0)
            self.set(("approvals_waiting", tenant), 0)

    def add(self, key: Key, amount: float = 1) -> None:
        series = self._given.get(key) or self._create(key)
        series.value += amount
        series.samples += 1

    def set(self, key: Key, value: float) -> None:
        (self._given.get(key) or self._create(key)).value = value

    def observe(self, key: Key, value: float, context: SpanContext | None = None) -> None:
        series = self._given.get(key) or self._create(key)
        series.value += value
        series.samples += 1
        series.counts[bucket := bisect_left(series.bounds, value)] += 1
        if context and context.sampled:
            series.exemplars[bucket] = context.trace_id, value, time.time()

    def snapshot(self, tenant: str | None) -> Callable[[str], tuple[bytes, str]]:
        """A function for any thread, from an Accept header to a page and its type.

        A tenant's page leaves out each series that names another.
        """
        copies = {
            key: replace(series, counts=[*series.counts], exemplars={**series.exemplars})
            for key, series in self._shown.items()
            if tenant is None or series.tenant in (tenant, "", OVERFLOW)
        }
        return _Snapshot(copies).render

    def _create(self, key: Key) -> _Series:
        name, values = key[0], {}
        kind, labels, _ = _TABLE[name]
        for label, value in zip(labels.split(), key[1:], strict=True):
            if dimension := _DIMENSIONS.get(label):
                value = "" if label in self._left_out else self._admitted[dimension].label(value)
            values[label] = value
        bounds = _OWN_BOUNDS.get(name, self._bounds) if kind == "histogram" else ()
        fresh = _Series(values.get("tenant_id", ""), bounds=bounds, counts=[0] * (len(bounds) + 1))
        self._given[key] = self._shown.setdefault((name, *values.values()), fresh)
        return self._given[key]


class _Snapshot(Struct, frozen=True):
    series: Mapping[Key, _Series]

    def render(self, accept: str) -> tuple[bytes, str]:
        # Only OpenMetrics, which Prometheus asks for, has exemplars.
        encode, content_type = choose_encoder(accept)
        return encode(self), content_type

    def collect(self) -> Iterator[Metric]:
        families = {
            name: Metric(f"fuse_{name.removesuffix('_total')}", text, kind)
            for name, (kind, _, text) in _TABLE.items()
        }
        overflows: Counter[tuple[str, str]] = Counter()
        for (name, *values), series in self.series.items():
            family, given = families[name], zip(_TABLE[name][1].split(), values, strict=True)
            labels = {label: value for label, value in given if value}
            if family.type == "histogram":
                _add_histogram(family, labels, series)
            else:
                family.add_sample(f"fuse_{name}", labels, series.value)
            for label, value in labels.items():
                if value == OVERFLOW and family.type != "gauge":
                    overflows[_DIMENSIONS[label], f"fuse_{name}"] += series.samples
        family = families["metrics_label_overflow_total"]
        for (dimension, metric), count in overflows.items():
            labels = {"dimension": dimension, "metric": metric}
            family.add_sample(f"{family.name}_total", labels, count)
        yield from families.values()
        yield from ProcessCollector(registry=None).collect()


def _add_histogram(family: Metric, labels: dict[str, str], series: _Series) -> None:
    bounds = (*series.bounds, float("inf"))
    for bucket, count in enumerate(accumulate(series.counts)):
        exemplar = None
        if latest := series.exemplars.get(bucket):
            exemplar = Exemplar({"trace_id": f"{latest[0]:032x}"}, *latest[1:])
        bound = {"le": floatToGoString(bounds[bucket])}  # type: ignore[no-untyped-call]
        family.add_sample(f"{family.name}_bucket", labels | bound, count, exemplar=exemplar)
    family.add_sample(f"{family.name}_count", labels, series.samples)
    family.add_sample(f"{family.name}_sum", labels, series.value)
