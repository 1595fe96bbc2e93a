"""TLS, SASL, OAuth and least-privilege ACLs, on a secured Kafka and Redis on loopback."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from aws_msk_iam_sasl_signer import MSKAuthTokenProvider

from tests.support import security
from tests.support.operations import create_token
from tests.support.policies import (
    get_outcomes,
    make_low_risk_transaction,
    make_policy_toml,
    make_review_transaction,
)
from tests.support.security import PASSWORD
from tests.support.services import Deployment, Redis, reserve_port, run_command, wait_until
from worker.cli.kafka import build_kafka_connection
from worker.kafka.connectivity import connect_admin_client

MANUAL = Path(__file__).parents[2] / "docs" / "engineer.md"
FAKE_AWS_ENV = {
    "AWS_ACCESS_KEY_ID": "AKIDEXAMPLE",
    "AWS_SECRET_ACCESS_KEY": "made-up",
    "AWS_EC2_METADATA_DISABLED": "true",
}


@pytest.fixture(scope="module")
def secured_servers(tmp_path_factory):
    directory = tmp_path_factory.mktemp("secured")
    security.write_certificates(directory)
    port = reserve_port()
    tls = (
        f"tls-port {port}\ntls-auth-clients no\ntls-ca-cert-file {directory}/ca.pem\n"
        f"tls-cert-file {directory}/server.pem\ntls-key-file {directory}/server.pem"
    )
    with (
        security.create_secured_kafka(directory) as kafka,
        Redis(config=tls) as redis,
        security.create_token_issuer() as issuer,
    ):
        redis.create_client().execute_command(
            "ACL", "SETUSER", "reader", "on", f">{PASSWORD}", "~*", "+@read"
        )
        yield SimpleNamespace(
            directory=directory,
            kafka=kafka,
            redis=redis,
            redis_tls=f"127.0.0.1:{port}",
            issuer=issuer,
        )


@pytest.fixture
def deployment(secured_servers):
    with Deployment(secured_servers.kafka, secured_servers.redis) as deployment:
        yield deployment
        print(deployment.read_logs())


def build_kafka_settings(secured_servers, auth_method, **overrides):
    """Return the Kafka settings for `auth_method`. In `overrides`, `_` stands for a dot."""
    tls = {"security.protocol": "SSL", "ssl.ca.location": secured_servers.directory / "ca.pem"}
    client = secured_servers.directory / "client.pem"
    password = tls | {"security.protocol": "SASL_SSL", "sasl.password": PASSWORD}
    oauth = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "OAUTHBEARER"}
    return {
        "none": {},
        "tls": tls,
        "mutual": tls | {"ssl.certificate.location": client, "ssl.key.location": client},
        "plain": password | {"sasl.mechanism": "PLAIN", "sasl.username": "plain"},
        "scram": password | {"sasl.mechanism": "SCRAM-SHA-512", "sasl.username": "scram"},
        "oauth": oauth
        | {
            "sasl.oauthbearer.token.endpoint.url": secured_servers.issuer.url,
            "sasl.oauthbearer.client.id": "triage",
            "sasl.oauthbearer.client.secret": "issuer-s3cret",
        },
        "msk": oauth | {"sasl.mechanism": "AWS_MSK_IAM", "aws.region": "eu-west-1"},
    }[auth_method] | {key.replace("_", "."): value for key, value in overrides.items()}


def build_kafka_flags(kafka_settings):
    return [f"--kafka-option={key}={value}" for key, value in kafka_settings.items()]


def run_with_servers(name, deployment, kafka, *options, redis=None, env=None):
    arguments = [name, "--kafka", kafka, "--name", deployment.name, *options]
    if name != "redrive":
        arguments += ["--input-topic", deployment.input_topic]
    if name in ("run", "doctor"):
        arguments += ["--policy", deployment.policy, "--redis", redis or deployment.redis.url]
    return run_command(*arguments, *["--listen", "127.0.0.1:0"] * (name == "run"), env=env)


def test_worker_decides_over_mutual_tls(secured_servers, deployment):
    deployment.send([make_low_risk_transaction("tx-1")])
    deployment.start_worker(
        *build_kafka_flags(build_kafka_settings(secured_servers, "mutual")),
        kafka=secured_servers.kafka.addresses["MUTUAL"],
    )
    assert get_outcomes(deployment.wait_for("decisions", 1)) == [("tx-1", "approve", "threshold")]


def test_doctor_passes_with_tls_and_with_a_java_properties_file(secured_servers, deployment):
    properties_file = deployment.directory / "client.properties"
    properties_file.write_text(
        "bootstrap.servers=elsewhere:9092\nsecurity.protocol=SASL_SSL\nsasl.mechanism=PLAIN\n"
        "sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \\\n"
        f'    username="plain" password="{PASSWORD}";\nacks=all\n'
        f"ssl.truststore.type=PEM\nssl.truststore.location={secured_servers.directory}/ca.pem\n"
    )
    topics = secured_servers.kafka.list_topics()
    addresses = secured_servers.kafka.addresses
    for result in (
        run_with_servers(
            "doctor",
            deployment,
            addresses["TLS"],
            *build_kafka_flags(build_kafka_settings(secured_servers, "tls")),
        ),
        run_with_servers(
            "doctor", deployment, addresses["PASSWORD"], "--kafka-config", properties_file
        ),
    ):
        assert (result.returncode, result.stderr) == (0, ""), result.stdout
    # This broker has auto.create.topics.enable=true.
    created_topics = secured_servers.kafka.list_topics().keys() - topics.keys()
    assert all(topic.startswith("__") for topic in created_topics)


def read_documented_permissions(deployment):
    """Return the Kafka ACLs and the Redis ACL rule that docs/engineer.md lists."""
    text = MANUAL.read_text().partition("## Least privilege")[2]
    text = text.replace("NAME", deployment.name).replace("INPUT", deployment.input_topic)
    rows = re.findall(r"^\| (topic|group|transactional id) \| `(.+?)` \| (.+?) \|", text, re.M)
    rule = re.search(r"^ACL SETUSER triage on >PASSWORD (.+)$", text, re.M)[1]
    return [
        (resource_type, name, operations.split(", ")) for resource_type, name, operations in rows
    ], rule.split()


def test_documented_permissions_suffice_for_the_worker_and_its_commands(
    secured_servers, deployment
):
    acls, rule = read_documented_permissions(deployment)
    security.grant(secured_servers.kafka, "scram", acls)
    secured_servers.redis.create_client().execute_command(
        "ACL", "SETUSER", "triage", "on", f">{PASSWORD}", *rule
    )
    secured_servers.redis.create_client().acl_log_reset()
    (password_file := deployment.directory / "secret").write_text(PASSWORD + "\n")
    kafka_settings = build_kafka_settings(secured_servers, "scram")
    del kafka_settings["sasl.password"]
    env = {
        f"FRAUD_TRIAGE_KAFKA_{key.upper().replace('.', '_')}": str(value)
        for key, value in kafka_settings.items()
    }
    env |= {
        "FRAUD_TRIAGE_KAFKA_SASL_PASSWORD_FILE": str(password_file),
        "FRAUD_TRIAGE_REDIS_PASSWORD_FILE": str(password_file),
        "FRAUD_TRIAGE_KAFKA_PORT": "tcp://127.0.0.1:1",
    }
    kafka = secured_servers.kafka.addresses["PASSWORD"]
    redis = f"rediss://triage@{secured_servers.redis_tls}/1?ssl_ca_certs={secured_servers.directory}/ca.pem"
    deployment.write_policy(make_policy_toml(reviews=5, rank_by="gain").replace("= 5", "= 5000000"))
    deployment.send([make_review_transaction("tx-1", 5000), make_low_risk_transaction("tx-2")])

    def run_successfully(name, *options):
        result = run_with_servers(name, deployment, kafka, *options, redis=redis, env=env)
        assert (result.returncode, result.stderr) == (0, ""), result.stdout
        return result.stdout

    worker = deployment.start_worker(kafka=kafka, redis=redis, env=env)
    assert deployment.wait_for("decisions", 2)[0]["action"] == "review"
    assert {line.split()[0] for line in run_successfully("doctor").splitlines()} == {"ok"}
    assert 'score = "score"' in run_successfully("inspect")
    token_arguments = [
        "token",
        "create",
        "analyst-1",
        "--role",
        "analyst",
        "--name",
        deployment.name,
    ]
    token = run_command(*token_arguments, "--redis", redis, env=env).stdout.strip()
    wait_until(lambda: worker.call("POST", "/api/cases/claim", token=token).status == 200)
    verdict = worker.call("POST", "/api/cases/tx-1/verdict", {"verdict": "fraud"}, token=token)
    assert verdict.status == 200
    assert get_outcomes(deployment.wait_for("decisions", 3))[-1] == ("tx-1", "decline", "verdict")
    deployment.send([b"broken"])
    deployment.wait_for("dead-letters", 1)
    assert "Sent 1 " in run_successfully("redrive", "--send")
    deployment.wait_for("dead-letters", 2)
    assert worker.stop() == 0
    assert secured_servers.redis.create_client().acl_log() == []
    assert "uthoriz" not in worker.read_log()
    assert "h0rse" not in worker.read_log()


def test_doctor_names_each_missing_permission(secured_servers, deployment):
    name = deployment.name
    secured_servers.kafka.create_topic(f"{name}.decisions")
    describe_acls = [("topic", f"{name}.*", ["Describe"]), ("group", name, ["Describe"])]
    security.grant(secured_servers.kafka, "stranger", describe_acls)
    result = run_with_servers(
        "doctor",
        deployment,
        secured_servers.kafka.addresses["PASSWORD"],
        *build_kafka_flags(
            build_kafka_settings(secured_servers, "plain", sasl_username="stranger")
        ),
        redis=secured_servers.redis.url.replace("//", "//reader@"),
        env={"FRAUD_TRIAGE_REDIS_PASSWORD": PASSWORD},
    )
    assert result.returncode == 1
    for remedy in (
        f"grant Create on topics that start with {name}.",
        f"Read on topic {deployment.input_topic}",
        f"Write on topic {name}.decisions",
        f"Read on group {name},",
        f"Read on group {name}:closer",
        f"grant Write on transactional ids that start with {name}:",
        "grant +eval +evalsha",
    ):
        assert remedy in result.stdout


def test_oauth_tokens_are_renewed_while_the_worker_is_idle(secured_servers, deployment):
    deployment.write_policy(make_policy_toml())
    worker = deployment.start_worker(
        *build_kafka_flags(build_kafka_settings(secured_servers, "oauth")),
        kafka=secured_servers.kafka.addresses["OAUTH"],
    )
    initial_expiry_s = max(secured_servers.issuer.expiries)
    wait_until(lambda: time.time() > initial_expiry_s + 1)
    deployment.send([make_review_transaction("tx-1")])
    deployment.wait_for("decisions", 1)
    deployment.send_to("verdicts", [{"id": "tx-1", "verdict": "genuine", "reviewer": "analyst-1"}])
    assert get_outcomes(deployment.wait_for("decisions", 2))[-1] == ("tx-1", "approve", "verdict")
    state_record_count = len(deployment.read("state"))
    create_token(
        deployment, "analyst-1", "analyst"
    )  # Published by the state producer, idle so far.
    deployment.wait_for("state", state_record_count + 1)
    assert "s3cret" not in worker.read_log()


def test_msk_tokens_are_renewed_on_a_client_that_is_not_polled(secured_servers, monkeypatch):
    """Only AWS can validate an MSK token, so the mock signer returns an unsigned JWT."""
    sign_calls = []

    def sign_token(region):
        token, expiry = security.make_unsigned_token()
        sign_calls.append((region, expiry))
        return token, expiry * 1000

    monkeypatch.setattr(MSKAuthTokenProvider, "generate_auth_token", sign_token)
    kafka_settings = [
        f"{key}={value}" for key, value in build_kafka_settings(secured_servers, "msk").items()
    ]
    admin = connect_admin_client(
        build_kafka_connection(secured_servers.kafka.addresses["OAUTH"], kafka_settings)
    )
    initial_call_count = len(sign_calls)
    wait_until(lambda: len(sign_calls) > initial_call_count)
    assert admin.list_topics(timeout=60).brokers
    assert {region for region, _ in sign_calls} == {"eu-west-1"}


def test_wrong_address_or_password_is_one_line_with_the_cause(secured_servers, deployment):
    addresses = secured_servers.kafka.addresses
    closed_address = f"127.0.0.1:{reserve_port()}"
    wrong_password = "wr0ng-s3cret"
    other_ca = secured_servers.directory / "other-ca.pem"
    plain_redis = f"127.0.0.1:{secured_servers.redis.port}"
    kafka_cases = [
        (
            "run",
            closed_address,
            build_kafka_settings(secured_servers, "none"),
            "Connection refused.*check --kafka",
        ),
        (
            "run",
            addresses["PASSWORD"],
            build_kafka_settings(secured_servers, "scram", sasl_password=wrong_password),
            "check sasl.user",
        ),
        (
            "doctor",
            addresses["PASSWORD"],
            build_kafka_settings(secured_servers, "plain", sasl_password=wrong_password),
            "check sasl.user",
        ),
        (
            "redrive",
            addresses["PASSWORD"],
            build_kafka_settings(secured_servers, "scram", sasl_mechanism="SCRAM-SHA-256"),
            "check sasl.mech",
        ),
        (
            "inspect",
            addresses["TLS"],
            build_kafka_settings(secured_servers, "none"),
            "security.protocol .it is PLAINTEXT",
        ),
        (
            "redrive",
            addresses["PLAINTEXT"],
            build_kafka_settings(secured_servers, "tls"),
            "security.protocol .it is SSL",
        ),
        (
            "redrive",
            addresses["PASSWORD"],
            build_kafka_settings(secured_servers, "tls"),
            "security.protocol .it is SSL",
        ),
        (
            "redrive",
            addresses["TLS"],
            build_kafka_settings(secured_servers, "tls", ssl_ca_location=other_ca),
            "set ssl.ca.loc",
        ),
        (
            "redrive",
            addresses["MUTUAL"],
            build_kafka_settings(secured_servers, "tls"),
            "client certificate",
        ),
        (
            "redrive",
            addresses["OAUTH"],
            build_kafka_settings(
                secured_servers, "oauth", sasl_oauthbearer_client_secret=wrong_password
            ),
            "invalid_client.*check the sasl.oauthbearer",
        ),
        ("redrive", addresses["OAUTH"], build_kafka_settings(secured_servers, "msk"), "AWS role"),
        (
            "redrive",
            addresses["ASTRAY"],
            build_kafka_settings(secured_servers, "none"),
            "advertised.listeners",
        ),
    ]
    redis_cases = [
        ("run", f"redis://:{wrong_password}@{closed_address}", "Connection refused"),
        (
            "run",
            f"redis://reader:{wrong_password}@{plain_redis}",
            "check the user and the password",
        ),
        (
            "doctor",
            f"redis://reader:{wrong_password}@{plain_redis}",
            "check the user and the password",
        ),
        ("run", f"redis://{secured_servers.redis_tls}", "rediss:// is for a port with TLS"),
        ("run", f"rediss://{plain_redis}", "rediss:// is for a port with TLS"),
        (
            "run",
            f"rediss://{secured_servers.redis_tls}?ssl_ca_certs={other_ca}",
            "add .ssl_ca_certs",
        ),
    ]
    cases = [
        (name, kafka, build_kafka_flags(kafka_settings), None, cause)
        for name, kafka, kafka_settings, cause in kafka_cases
    ]
    cases += [(name, addresses["PLAINTEXT"], [], url, cause) for name, url, cause in redis_cases]

    def check_error_line(name, kafka, options, redis, cause):
        result = run_with_servers(name, deployment, kafka, *options, redis=redis, env=FAKE_AWS_ENV)
        output = (result.stdout + result.stderr).splitlines()
        print(*output, sep="\n")
        lines = [line for line in output if not line.startswith(("ok ", "warn "))]
        assert (result.returncode, len(lines)) == (1, 1), output
        assert re.search(cause, lines[0])
        assert not re.search("s3cret|h0rse", "".join(output))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(check_error_line, *zip(*cases)))
