"""The settings of the deployment's topics, as `run` creates them and as `doctor` checks them."""

import json

from confluent_kafka.admin import ConfigResource

from tests.support.operations import run_until_refused

DAY_MS = 86_400_000


def get_topic_findings(deployment):
    flags = ("--kafka", deployment.kafka.bootstrap, "--input-topic", deployment.input_topic)
    findings = json.loads(deployment.run_command("doctor", *flags, "--json").stdout)
    return [
        (finding["level"], finding["text"])
        for finding in findings
        if finding["subject"] == "topics"
    ][1:]


def fetch_topic_setting(deployment, suffix, name):
    resource = ConfigResource("topic", deployment.get_topic(suffix))
    return deployment.kafka.admin.describe_configs([resource])[resource].result()[name].value


def test_created_topics_pass_doctor_and_altered_ones_get_a_remedy(deployment):
    assert deployment.start_worker().stop() == 0
    assert int(fetch_topic_setting(deployment, "decisions", "retention.ms")) >= 120 * DAY_MS
    assert int(fetch_topic_setting(deployment, "dead-letters", "retention.ms")) == 90 * DAY_MS
    assert fetch_topic_setting(deployment, "state", "cleanup.policy") == "compact"
    assert get_topic_findings(deployment) == []

    deployment.configure("decisions", "retention.ms", 7 * DAY_MS)
    deployment.configure("reviews", "retention.ms", -1)
    deployment.configure("labels", "retention.bytes", 10**9)
    deployment.configure("state", "cleanup.policy", "compact,delete")
    deployment.kafka.create_topic(deployment.get_topic("redriven"))
    remedies = [
        (level, text.partition(f"--topic {deployment.name}.")[2])
        for level, text in get_topic_findings(deployment)
    ]
    assert remedies == [
        ("warn", f"decisions --add-config retention.ms={120 * DAY_MS}"),
        ("warn", "labels --add-config retention.bytes=-1"),
        ("FAIL", "state --add-config cleanup.policy=compact"),
        ("FAIL", "redriven --add-config cleanup.policy=compact"),
    ]


def test_run_refuses_a_state_topic_that_is_not_compacted(deployment):
    deployment.kafka.create_topic(deployment.get_topic("state"))
    log = run_until_refused(deployment)
    assert "state would lose records under cleanup.policy=delete" in log
    assert deployment.get_topic("decisions") not in deployment.kafka.list_topics()
