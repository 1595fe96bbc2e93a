"""Connects to Kafka with a timeout and a diagnosis; librdkafka alone retries indefinitely."""

import re
import time

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from worker.credentials import redact_secrets
from worker.errors import ServiceError
from worker.kafka.connection import KafkaConnection

_CONNECT_TIMEOUT_S = 6
_DEMO_PROBE_DELAY_S = 1
_PERMANENT_CODES = (KafkaError._AUTHENTICATION, KafkaError._SSL)
_DEFAULT_REMEDY = "check --kafka, and security.protocol (it is {protocol})"
_REMEDIES = {
    r"certificate verify failed": "set ssl.ca.location to the CA of the broker's certificate, "
    "and use a host name that the certificate has",
    r"alert.*(certificate|unknown ca)": "the broker requires a client certificate that it trusts; "
    "check ssl.certificate.location and ssl.key.location",
    r"nsupported SASL mechanism": "check sasl.mechanism",
    r"OAUTHBEARER|invalid_token": "check the sasl.oauthbearer.* settings, or the AWS role",
    r"SASL authentication error": "check sasl.username and sasl.password",
    r"^\S+/\d+: .*(refused|resolve|unreachable|No route|timed out)": "the broker sends clients on "
    "to that address; correct its advertised.listeners, or use another listener",
    r"refused|resolve|unreachable|No route": "check --kafka",
}


def connect_admin_client(kafka: KafkaConnection) -> AdminClient:
    """Return an admin client that has reached the cluster, or raise `ServiceError`."""
    errors: list[KafkaError] = []
    admin = kafka.create_admin_client({"error_cb": errors.append})
    start_time = time.monotonic()
    for _ in range(2):  # The second request uses the advertised addresses, which may be wrong.
        future = admin.describe_cluster(request_timeout=_CONNECT_TIMEOUT_S + 1)
        while not future.done() and not _should_stop_waiting(errors, time.monotonic() - start_time):
            admin.poll(0.01)
            is_slow = time.monotonic() - start_time > _DEMO_PROBE_DELAY_S
            if is_slow and not errors and _is_demo_cluster(admin):
                return admin
        if not future.done() or future.exception():
            raise ServiceError(
                f"cannot reach Kafka at {kafka.servers}: {_describe_failure(kafka, errors)}"
            )
    return admin


def _is_demo_cluster(admin: AdminClient) -> bool:
    """Detect librdkafka's mock cluster. It has no controller, which `describe_cluster` awaits."""
    try:
        return (admin.list_topics(timeout=0.5).cluster_id or "").startswith("mockCluster")
    except KafkaException:
        return False


def _should_stop_waiting(errors: list[KafkaError], elapsed_s: float) -> bool:
    """Return whether connecting has failed. A single error may be a broker restart."""
    codes = [error.code() for error in errors]
    if sum(code in _PERMANENT_CODES for code in codes) > 1:
        return True
    all_down = codes.count(KafkaError._ALL_BROKERS_DOWN) > 2
    return elapsed_s > (_CONNECT_TIMEOUT_S / 3 if all_down else _CONNECT_TIMEOUT_S)


def _describe_failure(kafka: KafkaConnection, errors: list[KafkaError]) -> str:
    causes = [error for error in errors if error.code() != KafkaError._ALL_BROKERS_DOWN]
    causes.sort(key=lambda error: error.code() not in _PERMANENT_CODES)
    text = redact_secrets(causes[0].str(), kafka.options) if causes else "no answer"
    remedy = next(
        (remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, text)),
        _DEFAULT_REMEDY,
    )
    text = re.sub(r"^\S+/\w+: | \(after \d+ms in state .*|, verify that ssl.ca.*", "", text)
    protocol = kafka.options.get("security.protocol", "PLAINTEXT")
    return f"{text[:300]}; {remedy.format(protocol=protocol)}"
