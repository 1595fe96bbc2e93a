# docker compose up -d --build
#
# Console http://127.0.0.1:8300, Grafana http://127.0.0.1:3000, Prometheus http://127.0.0.1:9090.
# A token:        docker compose exec worker fraud-triage token create risk-lead --role admin
# More workers:   MORE_WORKERS=2 docker compose up -d
# Your own Kafka: set FRAUD_TRIAGE_KAFKA, _INPUT_TOPIC and _NAME in .env, and passwords in
#                 secrets.env; see docs/engineer.md.

name: fraud-triage

x-image: &image
  image: fraud-triage:0.1.0
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-deployment: &deployment
  <<: *image
  # A later file overrides an earlier one. Nothing is interpolated here, because the shell's
  # FRAUD_TRIAGE_KAFKA is an address on the host, and would override .env.
  env_file:
    - deploy/compose/defaults.env
    - { path: .env, required: false }
    - { path: secrets.env, required: false, format: raw }  # literal values, as kubectl reads them
  volumes: ["./deploy/compose:/etc/fraud-triage:ro"]

x-worker: &worker
  <<: *deployment
  command: [run, --policy, /etc/fraud-triage/policy.toml, --listen, "0.0.0.0:8300"]
  restart: unless-stopped
  stop_grace_period: 45s
  depends_on:
    topics: { condition: service_completed_successfully }
    redis: { condition: service_healthy }
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - from urllib.request import urlopen; urlopen('http://127.0.0.1:8300/readyz', timeout=4)
    interval: 10s
    timeout: 5s
    start_period: 60s

# These never read .env, so simulated transactions cannot reach an external Kafka cluster.
x-simulation: &simulation
  <<: *image
  environment:
    FRAUD_TRIAGE_KAFKA: kafka:19092
    FRAUD_TRIAGE_REDIS: redis://redis:6379
  depends_on:
    kafka: { condition: service_healthy }
    redis: { condition: service_healthy }

services:
  worker:
    <<: *worker
    build: { context: ., dockerfile: deploy/Dockerfile }
    ports: ["127.0.0.1:8300:8300"]

  more-workers:
    <<: *worker
    deploy:
      replicas: ${MORE_WORKERS:-0}

  policy:
    <<: *deployment
    command: [policy, apply, /etc/fraud-triage/policy.toml, --if-changed, --who, compose]
    restart: on-failure
    depends_on:
      worker: { condition: service_healthy }

  monitor:
    <<: *deployment
    entrypoint: [sh, -c]
    command:
      - while :; do fraud-triage export --out history.csv && fraud-triage monitor history.csv; sleep 6h; done
    init: true
    restart: unless-stopped
    volumes: ["history:/data", "./deploy/compose:/etc/fraud-triage:ro"]
    environment:
      TMPDIR: /data
    depends_on:
      worker: { condition: service_healthy }

  topics:
    <<: *simulation
    command: [traffic, --seconds, "0"]

  traffic:
    <<: *simulation
    command: [traffic]
    restart: unless-stopped

  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 30s
      start_period: 90s

  redis:
    image: redis:8.12.0-alpine
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    restart: unless-stopped
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s
      start_period: 30s

  prometheus:
    image: prom/prometheus:v3.17.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 10s
      start_period: 30s

  grafana:
    image: grafana/grafana:13.3.1
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    environment:  # anonymous read-only access from this host; there are no accounts
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fraud-triage.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_AUTO_UPDATE: "false"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
    depends_on:
      prometheus: { condition: service_healthy }
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 10s
      start_period: 60s

volumes: { kafka: {}, redis: {}, prometheus: {}, history: {} }
