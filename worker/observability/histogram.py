"""A Prometheus histogram that observes an array per call."""

from collections.abc import Iterator, Sequence

import numpy as np
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector

from triage.arrays import FloatArray


class BatchHistogram(Collector):
    def __init__(self, name: str, description: str, bounds: Sequence[float], *labels: str) -> None:
        self._name = name
        self._description = description
        self._labels = labels
        self._bounds = np.array(bounds, dtype=np.float64)
        self._empty_series = (np.zeros(len(bounds) + 1), 0.0)
        self._series: dict[tuple[str, ...], tuple[FloatArray, float]] = {}

    def observe(self, values: FloatArray, *labels: str, weight: float = 1) -> None:
        counts, total = self._series.get(labels, self._empty_series)
        new_counts = np.bincount(np.searchsorted(self._bounds, values), minlength=len(counts))
        self._series[labels] = (counts + weight * new_counts, total + weight * float(values.sum()))

    def collect(self) -> Iterator[HistogramMetricFamily]:
        family = HistogramMetricFamily(self._name, self._description, labels=self._labels)
        names = [*map(str, self._bounds.tolist()), "+Inf"]
        initial_series = {} if self._labels else {(): self._empty_series}
        for labels, (counts, total) in (initial_series | self._series).items():
            family.add_metric(labels, list(zip(names, counts.cumsum().round().tolist())), total)
        yield family
