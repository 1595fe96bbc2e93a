import pytest

from tests.faults.broker import RestartableKafka
from tests.faults.catalog import load_faults


@pytest.fixture(scope="module")
def dedicated_broker():
    with RestartableKafka() as broker:
        yield broker


def make_parameter(fault):
    """Group the faults that need `dedicated_broker`, so that only one xdist worker starts it."""
    marks = [pytest.mark.xdist_group("dedicated_broker")] if fault.dedicated_broker else []
    return pytest.param(fault, id=fault.name, marks=marks)


@pytest.mark.parametrize("fault", [make_parameter(fault) for fault in load_faults()])
def test_guarantees_hold_during_fault(fault, request):
    kafka = request.getfixturevalue("dedicated_broker" if fault.dedicated_broker else "kafka")
    with fault.create_harness(kafka, short_timeouts=True) as harness:
        fault.scenario(harness)
        assert harness.finish().violations == {}
        assert harness.verifier.sent_count
