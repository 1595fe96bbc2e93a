"""One named deployment, with separate topics, workers and policy file."""

import itertools
import json
import shutil
import sys
import tempfile
import uuid
from pathlib import Path

from confluent_kafka import Producer
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from tests.support.policies import PRICES
from tests.support.services.kafka import Kafka
from tests.support.services.reader import Reader
from tests.support.services.worker import Worker, run_command
from tests.support.waiting import wait_until


class Deployment:
    """A topic's `suffix` follows the deployment name: "decisions", "dead-letters", "input"."""

    def __init__(self, kafka, redis, partitions=1):
        self.kafka = kafka
        self.redis = redis
        self.name = f"test-{uuid.uuid4().hex[:10]}"
        self.input_topic = self.get_topic("input")
        self.directory = Path(tempfile.mkdtemp(prefix="triage-deployment-"))
        self.policy = self.write_policy(PRICES)
        self.workers = []
        self._readers = {}
        self._round_robin = itertools.count()
        kafka.create_topic(self.input_topic, partitions)
        self._producer = Producer(
            kafka.config
            | {
                "enable.idempotence": True,
                "partitioner": "murmur2_random",
                "message.max.bytes": 100 << 20,  # Tests exercise the broker's limit.
            }
        )

    def __enter__(self):
        return self

    def __exit__(self, error_type, *_):
        if error_type:
            print(self.read_logs(), file=sys.stderr)
        self.close()

    def get_topic(self, suffix):
        return f"{self.name}.{suffix}"

    def write_policy(self, text, file_name="policy.toml"):
        """Workers start with policy.toml, which initially has prices and no [review] table."""
        path = self.directory / file_name
        path.write_text(text)
        return path

    def start_worker(self, *args, wait=True, **options):
        """`options` override the arguments of `Worker`, such as `redis=URL` or `env={...}`."""
        defaults = {
            "policy": self.policy,
            "kafka": self.kafka.bootstrap,
            "redis": self.redis.url,
            "name": self.name,
            "input_topic": self.input_topic,
        }
        worker = Worker(*args, **defaults | options)
        self.workers.append(worker)
        return worker.start(wait)

    def run_command(self, *args, **options):
        return run_command(*args, "--redis", self.redis.url, "--name", self.name, **options)

    def create_token(self, user_name, role):
        result = self.run_command("token", "create", user_name, "--role", role)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def send(self, messages, partition=None, **options):
        self.send_to("input", messages, partition, **options)

    def send_to(self, suffix, messages, partition=None, *, key=None, headers=None, timestamp_ms=0):
        """Produce `messages` to topic `suffix`: bytes and None unchanged, other values as JSON.

        `key` is a value, or a function of the message. With neither a key nor a partition,
        messages are assigned to the partitions round-robin.
        """
        topic = self.get_topic(suffix)
        partition_count = wait_until(
            lambda: self.kafka.list_topics().get(topic), description=f"topic {topic}"
        )
        failures = []
        options = {
            "headers": headers,
            "timestamp": timestamp_ms,
            "on_delivery": lambda error, _: error and failures.append(error),
        }
        for count, message in enumerate(messages, 1):
            if partition is not None:
                options["partition"] = partition
            elif key is None:
                options["partition"] = next(self._round_robin) % partition_count
            value = message if isinstance(message, bytes | None) else json.dumps(message)
            self._producer.produce(topic, value, key(message) if callable(key) else key, **options)
            if count % 50_000 == 0:
                self._producer.flush(120)
        assert self._producer.flush(120) == 0, f"Kafka did not acknowledge the messages for {topic}"
        assert not failures, failures[0]

    def configure(self, suffix, setting, value):
        """Set `setting` of topic `suffix` to `value`, and wait until the broker applies it."""
        admin = self.kafka.admin
        entry = ConfigEntry(setting, str(value), incremental_operation=AlterConfigOpType.SET)
        topic = ConfigResource("topic", self.get_topic(suffix), incremental_configs=[entry])
        admin.incremental_alter_configs([topic])[topic].result()
        wait_until(
            lambda: admin.describe_configs([topic])[topic].result()[setting].value == str(value)
        )

    def read(self, suffix):
        """Return every committed `Record` of topic `suffix`, in order within each partition."""
        if suffix not in self._readers:
            self._readers[suffix] = Reader(self.kafka, self.get_topic(suffix))
        return self._readers[suffix].read()

    def wait_for(self, suffix, until, timeout=120):
        """Return all records once there are at least `until`, or `until(records)` is true."""
        __tracebackhide__ = True
        records = []

        def check_records():
            records[:] = self.read(suffix)
            is_met = until(records) if callable(until) else len(records) >= until
            assert is_met, f"Expected {until} in {suffix}, got {len(records)}: {records[-3:]}"
            return True

        wait_until(check_records, timeout)
        return records

    def read_logs(self):
        return "\n".join(
            f"--- worker at {worker.url} ---\n{worker.read_log()[-20_000:]}"
            for worker in self.workers
        )

    def close(self):
        for resource in [*self.workers, *self._readers.values()]:
            resource.close()
        self._producer = None
        shutil.rmtree(self.directory, ignore_errors=True)
        if not isinstance(self.kafka, Kafka) or self.kafka.running:
            prefix = self.get_topic("")
            topics = [topic for topic in self.kafka.list_topics() if topic.startswith(prefix)]
            self.kafka.delete_topics(topics)
