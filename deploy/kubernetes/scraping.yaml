# The job is named fraud-triage, after the label. With the namespace, it identifies the deployment.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: fraud-triage
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: fraud-triage
      app.kubernetes.io/component: worker
  podMetricsEndpoints:
    - { port: http, path: /metrics, interval: 15s }
