apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: fraud-triage
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: StatefulSet, name: fraud-triage }
  minReplicaCount: 2
  maxReplicaCount: 6  # no more than the input topic's partitions
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: { stabilizationWindowSeconds: 900 }  # scaling causes a rebalance
  triggers:
    # Lag comes from Prometheus, so that KEDA needs no Kafka credentials.
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring:9090
        query: sum(triage_consumer_lag_messages{namespace="fraud-triage", job="fraud-triage"})
        ignoreNullValues: "false"  # no data is an error, which keeps the replica count
        threshold: "50000"  # consumer lag in messages, per worker
