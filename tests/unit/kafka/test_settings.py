import base64
import os
import time
from contextlib import closing

import pytest

from triage.errors import InputError
from worker.cli.kafka import build_kafka_connection
from worker.errors import ServiceError
from worker.redis.client import RedisClient

UNREACHABLE_ADDRESS = "127.0.0.1:1"


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("FRAUD_TRIAGE_KAFKA", "AWS_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))


def test_flag_overrides_variable_which_overrides_file(monkeypatch, tmp_path):
    file = tmp_path / "client.properties"
    file.write_bytes(
        b"\xef\xbb\xbf# note\r\n\r\nclient.id = file\r\nclient.rack: file\r\nlinger.ms=1\r\n"
    )
    monkeypatch.setenv("FRAUD_TRIAGE_KAFKA_CLIENT_ID", "variable")
    monkeypatch.setenv("FRAUD_TRIAGE_KAFKA_CLIENT_RACK", "variable")
    options = build_kafka_connection(UNREACHABLE_ADDRESS, ["client.id=a=b"], file).options
    assert options == {"client.id": "a=b", "client.rack": "variable", "linger.ms": "1"}


def test_kubernetes_service_variables_are_ignored(monkeypatch):
    for name in ("PORT", "SERVICE_HOST", "SERVICE_PORT", "SERVICE_PORT_TLS", "PORT_9092_TCP_ADDR"):
        for prefix in ("KAFKA_", "FRAUD_TRIAGE_KAFKA_", "FRAUD_TRIAGE_KAFKA_BOOTSTRAP_"):
            monkeypatch.setenv(prefix + name, "tcp://127.0.0.1:1")
    monkeypatch.setenv("FRAUD_TRIAGE_KAFKA", UNREACHABLE_ADDRESS)
    assert build_kafka_connection(UNREACHABLE_ADDRESS).options == {}


@pytest.mark.parametrize(
    ("option", "expected_error"),
    [
        ("enable.auto.commit=true", "must be false"),
        ("auto.commit.enable=true", "must be false"),
        ("topic.request.required.acks=1", "must be all"),
        ("isolation.level=read_uncommitted", "must be read_committed"),
        ("auto.offset.reset=latest", "--start-at"),
        ("transactional.id=x", "cannot be overridden"),
        ("queue.buffering.max.kbytes=100", "cannot be overridden"),
        ("message.max.bytes=1000", "at least"),
        ("sasl.password=s3cret", "security.protocol=SASL_SSL"),
        ("ssl.truststore.location=trust.jks", "keytool"),
        ("s3cret", "KEY=VALUE"),
        ("sasl_password=s3cret", 'No such configuration property: "sasl_password"'),
        ("error_cb=s3cret", "is not a setting"),
        ("schema.registry.url=user:s3cret@host", "must be a URL"),
    ],
)
def test_unsafe_or_invalid_setting_is_rejected_without_its_value(option, expected_error):
    with pytest.raises(InputError, match=expected_error) as error:
        build_kafka_connection(UNREACHABLE_ADDRESS, [option]).create_admin_client()
    assert "s3cret" not in str(error.value)


def test_consumer_starts_with_a_raised_message_size():
    kafka = build_kafka_connection(UNREACHABLE_ADDRESS, ["message.max.bytes=10000000"])
    with closing(kafka.create_consumer("triage")) as consumer:
        assert consumer.assignment() == []


def test_msk_token_is_signed_for_the_brokers_region(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
    broker = "b-1.example.c2.kafka.eu-north-1.amazonaws.com:9098"  # No client is created.
    options = build_kafka_connection(broker, ["sasl.mechanism=AWS_MSK_IAM"]).options
    token, expires_s = options["oauth_cb"](None)
    url = base64.urlsafe_b64decode(token + "==").decode()
    assert (options["security.protocol"], options["sasl.mechanism"]) == ("SASL_SSL", "OAUTHBEARER")
    assert "AKIDEXAMPLE" in url
    assert "eu-north-1%2Fkafka-cluster" in url
    assert 0 < expires_s - time.time() <= 900


def test_msk_reports_missing_credentials():
    with pytest.raises(ServiceError, match="none found"):
        build_kafka_connection(
            UNREACHABLE_ADDRESS, ["sasl.mechanism=AWS_MSK_IAM", "aws.region=eu-west-1"]
        )


@pytest.mark.parametrize(
    "url",
    [
        "redis://:12/s3cret@host",
        "redis://:a@s3cret/b@host",
        "redis://host?pasword=s3cret",
        "redis+sentinel://:s3cret@host",
        "redis+sentinel://:s3cret@host:port/store",
        "redis+sentinel://:s3cret@host/store/first",
        "redis+sentinel://host/store?pasword=s3cret",
    ],
)
def test_invalid_redis_url_is_rejected_without_its_password(url):
    with pytest.raises(InputError) as error:
        RedisClient(url, "triage")
    assert "s3cret" not in str(error.value)


JAVA_PROPERTIES = """
acks=all
enable.idempotence=true
retries=2147483647
delivery.timeout.ms=120000
request.timeout.ms=30000
max.request.size=1000000
max.block.ms=60000
buffer.memory=33554432
batch.size=16384
linger.ms=5
max.in.flight.requests.per.connection=5
client.dns.lookup=use_all_dns_ips
session.timeout.ms=45000
max.poll.records=500
max.poll.interval.ms=300000
fetch.max.wait.ms=500
metadata.max.age.ms=180000
metadata.max.idle.ms=180000
connections.max.idle.ms=180000
send.buffer.bytes=-1
partition.assignment.strategy=org.apache.kafka.clients.consumer.RangeAssignor
key.serializer=org.apache.kafka.common.serialization.StringSerializer
ssl.protocol=TLSv1.3
ssl.enabled.protocols=TLSv1.2,TLSv1.3
"""


def test_every_client_starts_with_an_ordinary_java_file(tmp_path):
    (file := tmp_path / "client.properties").write_text(JAVA_PROPERTIES)
    kafka = build_kafka_connection(UNREACHABLE_ADDRESS, config=file)
    producer = kafka.create_producer({"transactional.id": "a", "transaction.timeout.ms": 10_000})
    assert producer.flush(0) == 0
    with closing(kafka.create_consumer("triage")) as consumer:
        assert consumer.assignment() == []
    assert kafka.options["fetch.wait.max.ms"] == "500"
    raised = build_kafka_connection(UNREACHABLE_ADDRESS, ["max.request.size=5000000"], file)
    assert raised.options["message.max.bytes"] == "5000000"


def test_all_errors_are_reported_once_and_their_advice_suffices(tmp_path):
    (key_store := tmp_path / "client.jks").write_bytes(bytes.fromhex("feedfeed00000002"))
    trust_store = ["ssl.truststore.location=trust.jks", "ssl.truststore.password=s3cret"]
    invalid = ["group.id=a", "acks=1", "lingr.ms=5", "batch.size=large"]
    options = ["security.protocol=SSL", *trust_store]
    with pytest.raises(InputError, match="have 6 errors") as error:
        build_kafka_connection(
            UNREACHABLE_ADDRESS, [*options, *invalid, f"ssl.keystore.location={key_store}"]
        )
    for fragment in ("ca.pem", "PKCS12", "group.id", "acks", "lingr.ms", "batch.size"):
        assert fragment in str(error.value)
    kafka = build_kafka_connection(UNREACHABLE_ADDRESS, [*options, "ssl.ca.location=ca.pem"])
    assert kafka.options == {"security.protocol": "SSL", "ssl.ca.location": "ca.pem"}


def test_event_hubs_gets_no_compression_by_default():
    servers = "example.servicebus.invalid:9093"  # No client is created.
    assert build_kafka_connection(servers).options == {"compression.type": "none"}
    overridden = build_kafka_connection(servers, ["compression.codec=gzip"])
    assert overridden.options == {"compression.type": "gzip"}
