"""The guarantees of tests/support/services that the other tests depend on."""

import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from confluent_kafka import Producer

from tests.support.services import Process, Redis, wait_until


def test_reader_skips_aborted_and_open_transactions(deployment):
    producer = Producer(deployment.kafka.config | {"transactional.id": deployment.name})
    producer.init_transactions(60)
    for value, end in [
        (b"aborted", producer.abort_transaction),
        (b"committed", producer.commit_transaction),
        (b"open", producer.flush),
    ]:
        producer.begin_transaction()
        producer.produce(deployment.input_topic, value)
        producer.flush(60)
        end(60)

    assert [record.value for record in deployment.wait_for("input", 1)] == [b"committed"]

    producer.commit_transaction(60)
    assert [record.value for record in deployment.wait_for("input", 2)] == [b"committed", b"open"]


@pytest.mark.parametrize("deployment", [3], indirect=True)
def test_messages_without_a_key_are_partitioned_round_robin(deployment):
    deployment.send({"n": index} for index in range(30))

    partitions = {record["n"]: record.partition for record in deployment.read("input")}
    assert partitions == {index: index % 3 for index in range(30)}


def test_redis_keeps_its_data_over_a_restart():
    with Redis() as server:
        server.create_client().set("key", "value")
        server.restart()
        assert server.create_client().get("key") == b"value"


def test_child_process_exits_when_the_test_run_is_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    script = (
        "import os, signal; from tests.support.services import Process\n"
        "child = Process(['sleep', '300']).start()\n"
        "print(child.pid, flush=True); os.kill(os.getpid(), signal.SIGKILL)"
    )
    root = Path(__file__).parents[2]
    pid = int(subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True).stdout)

    def has_exited():
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(has_exited)


def test_waiting_on_a_process_that_exits_shows_its_log():
    process = Process(["sh", "-c", "echo no such policy; exit 2"])
    with pytest.raises(ChildProcessError, match=r"(?s)status 2.*no such policy"), process:
        process.wait_until(lambda: False)
