apiVersion: 1
providers:
  - name: fraud-triage
    type: file
    options: { path: /etc/grafana/dashboards }
