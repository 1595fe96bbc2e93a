"""Real servers and workers on loopback, for tests and for scripts.

with Kafka() as kafka, Redis() as redis, Deployment(kafka, redis, partitions=4) as deployment:
    deployment.write_policy(text)
    deployment.start_worker()
    deployment.send([{"id": "tx-1", "score": 0.9, "amount": 100}])
    [decision] = deployment.wait_for("decisions", 1)
    assert decision["action"] == "decline"
"""

from tests.support.services.deployment import Deployment
from tests.support.services.kafka import Cluster, Kafka, start_kafka
from tests.support.services.process import Process, reserve_port
from tests.support.services.reader import Reader, Record
from tests.support.services.redis import Redis
from tests.support.services.worker import Worker, run_command
from tests.support.waiting import wait_until

__all__ = [
    "Cluster",
    "Deployment",
    "Kafka",
    "Process",
    "Reader",
    "Record",
    "Redis",
    "Worker",
    "reserve_port",
    "run_command",
    "start_kafka",
    "wait_until",
]
