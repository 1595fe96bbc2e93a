"""Apache Kafka: one KRaft node."""

import os
import subprocess
from contextlib import nullcontext, suppress
from functools import cached_property
from pathlib import Path

from confluent_kafka import IsolationLevel, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from tests.support.services import programs
from tests.support.services.process import Process, reserve_port
from tests.support.waiting import wait_until

FAST_STARTUP_OPTIONS = ("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")
LOGGING_OPTION = f"-Dlog4j2.configurationFile={Path(__file__).with_name('log4j2.properties')}"
CLUSTER_ID = "ZnJhdWQtdHJpYWdlLTAwMQ"
PROPERTIES = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    "log.index.size.max.bytes": 1 << 20,
    "log.segment.delete.delay.ms": 1000,
}


def start_kafka(**options):
    """Return a context manager for the broker in FRAUD_TRIAGE_TEST_KAFKA, or else a new one."""
    address = os.environ.get("FRAUD_TRIAGE_TEST_KAFKA")
    return nullcontext(Cluster(address)) if address else Kafka(**options)


def build_java_command(main_class, *args, options=FAST_STARTUP_OPTIONS):
    class_path = programs.get_kafka_class_path()
    return [
        *programs.require_program("java"),
        *options,
        LOGGING_OPTION,
        "-cp",
        class_path,
        main_class,
        *args,
    ]


class Cluster:
    """Client access to the broker at `bootstrap`, which another process may own."""

    def __init__(self, bootstrap):
        self.bootstrap = bootstrap
        self.config = {
            "bootstrap.servers": bootstrap,
            "reconnect.backoff.max.ms": 500,
            "log_level": 0,
        }

    @cached_property
    def admin(self):
        return AdminClient(self.config)

    def list_topics(self):
        """Return the partition count of each topic, by name."""
        topics = self.admin.list_topics(timeout=60).topics
        return {name: len(topic.partitions) for name, topic in topics.items()}

    def create_topic(self, name, partitions=1, config=None):
        topic = NewTopic(name, partitions, config=config or {})
        self.admin.create_topics([topic])[name].result()
        wait_until(lambda: self.list_topics().get(name) == partitions, description=f"topic {name}")

    def delete_topics(self, names):
        if names:
            for deletion in self.admin.delete_topics(names).values():
                deletion.result()

    def fetch_committed_ends(self, topic, partition_count):
        """Return the last stable offset of each of the `partition_count` partitions."""
        latest = {
            TopicPartition(topic, index): OffsetSpec.latest() for index in range(partition_count)
        }

        def list_offsets():
            replies = self.admin.list_offsets(
                latest, isolation_level=IsolationLevel.READ_COMMITTED, request_timeout=10
            )
            with suppress(KafkaException):  # A new or restarting partition has no leader yet.
                return {key.partition: reply.result().offset for key, reply in replies.items()}

        return wait_until(list_offsets, description=f"the end of {topic}")

    def run_tool(self, name, *args, input=None, check=True, timeout=120):
        """Run a class under org.apache.kafka.tools, such as "consumer.ConsoleConsumer"."""
        command = build_java_command(
            f"org.apache.kafka.tools.{name}", "--bootstrap-server", self.bootstrap
        )
        result = subprocess.run(
            [*command, *map(str, args)],
            input=input,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert not check or result.returncode == 0, result.stdout + result.stderr
        return result


class Kafka(Process, Cluster):
    """`listeners` adds to PLAINTEXT: {"SECURE": "SASL_SSL"} gives `addresses["SECURE"]`."""

    def __init__(self, properties=None, listeners=None, format_args=(), jvm=FAST_STARTUP_OPTIONS):
        protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        self.addresses = {name: f"127.0.0.1:{reserve_port()}" for name in protocols}
        Cluster.__init__(self, self.addresses["PLAINTEXT"])
        Process.__init__(self, build_java_command("kafka.Kafka", "server.properties", options=jvm))
        settings = {
            **PROPERTIES,
            "log.dirs": self.directory / "data",
            "controller.quorum.voters": f"1@{self.addresses['CONTROLLER']}",
            "listeners": ",".join(
                f"{name}://{address}" for name, address in self.addresses.items()
            ),
            "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            **(properties or {}),
        }
        lines = (f"{key}={value}\n" for key, value in settings.items())
        (self.directory / "server.properties").write_text("".join(lines))
        arguments = ["format", "-t", CLUSTER_ID, "-c", "server.properties", *format_args]
        result = subprocess.run(
            build_java_command("kafka.tools.StorageTool", *arguments),
            cwd=self.directory,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stdout + result.stderr

    def is_ready(self):
        try:
            return bool(self.admin.list_topics(timeout=1).brokers)
        except KafkaException:
            return False

    def close(self):
        vars(self).pop("admin", None)  # Otherwise it reconnects until the process exits.
        super().close()
