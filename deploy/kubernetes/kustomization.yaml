# kubectl apply -k deploy/kubernetes. See docs/engineer.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: fraud-triage  # scaling.yaml also contains this namespace

resources:
  - workers.yaml
  - policy.yaml
  - monitor.yaml
  - scraping.yaml  # needs the Prometheus operator
  - alerts.yaml  # needs the Prometheus operator
  - scaling.yaml  # needs KEDA; without it, set `replicas` in workers.yaml

images:
  - { name: fraud-triage, newName: registry.example.com/fraud-triage, newTag: 0.1.0 }

labels:
  - pairs: { app.kubernetes.io/name: fraud-triage }
    includeSelectors: true

# kube-prometheus-stack ignores a PodMonitor or a PrometheusRule without its Helm release's name.
patches:
  - target: { group: monitoring.coreos.com }
    patch: |
      - { op: add, path: /metadata/labels, value: { release: kube-prometheus-stack } }

# A ConfigMap's name ends in a hash of its content, so a change replaces the pods that use it.
# Secrets go in a Secret named fraud-triage, which you create.
configMapGenerator:
  - name: fraud-triage-settings
    literals:
      - FRAUD_TRIAGE_KAFKA=kafka:9092
      - FRAUD_TRIAGE_REDIS=redis://redis:6379
      - FRAUD_TRIAGE_NAME=triage
      - FRAUD_TRIAGE_INPUT_TOPIC=transactions.scored
  - name: fraud-triage-policy
    files:
      - policy.toml  # list its calibration files too
