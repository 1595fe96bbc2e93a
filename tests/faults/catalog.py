"""The registry of fault scenarios, which both pytest and `make faults` run."""

from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module

from tests.faults.harness import FaultHarness
from tests.support.services import Redis

_FAULTS = []


@dataclass(frozen=True)
class Fault:
    name: str
    scenario: Callable
    redis_class: Callable = Redis
    partitions: int = 2
    dedicated_broker: bool = False

    @contextmanager
    def create_harness(self, kafka, short_timeouts):
        if self.dedicated_broker and not kafka.running:  # A previous scenario left it stopped.
            kafka.start()
        with (
            self.redis_class() as redis,
            FaultHarness(kafka, redis, self.partitions, short_timeouts) as harness,
        ):
            yield harness


def register_fault(name, *arguments, **options):
    """Register a scenario, called as `scenario(harness, *arguments)`. `options` go to `Fault`."""

    def register(scenario):
        _FAULTS.append(Fault(name, lambda harness: scenario(harness, *arguments), **options))
        return scenario

    return register


def load_faults():
    for component in ("worker", "kafka", "redis"):
        import_module(f"tests.faults.scenarios.{component}_faults")
    return list(_FAULTS)
