global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

# The dashboard and the alerts identify a deployment by `job` and `namespace`: keep the pair unique.
scrape_configs:
  - job_name: fraud-triage
    static_configs:
      - targets: ["worker:8300"]
    dns_sd_configs:
      - { names: [more-workers], type: A, port: 8300 }
