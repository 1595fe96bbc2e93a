"""Generate deploy/kubernetes/alerts.yaml: `python -m deploy.prometheus.operator_rule`."""

from pathlib import Path
from textwrap import indent

RULES_PATH = Path(__file__).with_name("alerts.yml")
OUTPUT_PATH = Path(__file__).parents[1] / "kubernetes" / "alerts.yaml"
_HEADER = """\
# Generated from deploy/prometheus/alerts.yml by `python -m deploy.prometheus.operator_rule`.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: fraud-triage
spec:
"""


def render_yaml() -> str:
    return _HEADER + indent(RULES_PATH.read_text(), "  ")


if __name__ == "__main__":
    OUTPUT_PATH.write_text(render_yaml())
