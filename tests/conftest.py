"""Shared fixtures, and the distribution of tests among pytest-xdist workers.

FRAUD_TRIAGE_TEST_DATA   directory of public data sets; without it, their tests are deselected
FRAUD_TRIAGE_TEST_KAFKA  HOST:PORT of a running broker, which saves starting one on each run
"""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.services import Deployment, Kafka, Redis, start_kafka

DATA_DIRECTORY = os.environ.get("FRAUD_TRIAGE_TEST_DATA")
SLOWEST_DIRECTORIES_FIRST = ["faults", "integration", "deploy", "browser"]

settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("repeatable")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config):
    """Start one broker for all xdist workers, which inherit its address."""
    if not os.environ.get("FRAUD_TRIAGE_TEST_KAFKA"):
        broker = Kafka()
        config.add_cleanup(broker.close)
        os.environ["FRAUD_TRIAGE_TEST_KAFKA"] = broker.start().bootstrap


@pytest.hookimpl(tryfirst=True)  # xdist reads the groups in its own implementation of this hook.
def pytest_collection_modifyitems(config, items):
    if not DATA_DIRECTORY:
        config.hook.pytest_deselected(items=list(filter(_reads_reference_data, items)))
        items[:] = [item for item in items if not _reads_reference_data(item)]
    if hasattr(config, "workerinput"):
        for item in items:
            if _uses_module_fixture(item) and not item.get_closest_marker("xdist_group"):
                item.add_marker(
                    pytest.mark.xdist_group(f"{item.path.parent.name}.{item.path.stem}")
                )
        items.sort(key=_get_schedule_key)


def _reads_reference_data(item):
    return bool(item.get_closest_marker("reference_data")) or "reference_data" in item.fixturenames


def _uses_module_fixture(item):
    definitions = item._fixtureinfo.name2fixturedefs.values()
    return any(overrides[-1].scope == "module" for overrides in definitions)


def _get_schedule_key(item):
    """Sort groups, which cannot be split, first and short tests last, so workers end together."""
    is_in_directory = [item.path.parent.name == name for name in SLOWEST_DIRECTORIES_FIRST]
    return not item.get_closest_marker("xdist_group"), [*is_in_directory, True].index(True)


@pytest.fixture(scope="session")
def reference_data():
    return Path(DATA_DIRECTORY).resolve()


@pytest.fixture(scope="session")
def kafka():
    """Shared by concurrent tests. A test that stops its broker must start a separate `Kafka()`."""
    with start_kafka() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def redis_server():
    """Shared by tests. A test that stops or flushes Redis must start a separate `Redis()`."""
    with Redis() as server:
        yield server


@pytest.fixture
def deployment(request, kafka, redis_server):
    """One input partition, or N with `parametrize("deployment", [N], indirect=True)`."""
    with Deployment(kafka, redis_server, partitions=getattr(request, "param", 1)) as deployment:
        yield deployment
        print(deployment.read_logs())  # pytest shows this only if the test fails.
