# One machine, one copy of everything. docs/operations.md has the four variables that it needs.
name: tidemark

x-tidemark: &tidemark
  image: tidemark:0.1.0
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  restart: unless-stopped
  stop_grace_period: 90s
  depends_on:
    migrate: {condition: service_completed_successfully}

x-engines: &engines
  TIDEMARK_KAFKA: kafka:9092
  TIDEMARK_KAFKA_SECURITY_PROTOCOL: SASL_PLAINTEXT
  TIDEMARK_KAFKA_USERNAME: tidemark
  TIDEMARK_KAFKA_PASSWORD: ${KAFKA_PASSWORD:?}
  TIDEMARK_CLICKHOUSE: http://tidemark:${CLICKHOUSE_PASSWORD:?}@clickhouse:8123/tidemark

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports: ["127.0.0.1:19092:19092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:9092,CONTROLLER://localhost:9093,HOST://:19092
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:9092,HOST://127.0.0.1:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT,HOST:SASL_PLAINTEXT
      KAFKA_SASL_ENABLED_MECHANISMS: PLAIN
      KAFKA_SASL_MECHANISM_INTER_BROKER_PROTOCOL: PLAIN
      KAFKA_SASL_MECHANISM_CONTROLLER_PROTOCOL: PLAIN
      KAFKA_LISTENER_NAME_INSIDE_PLAIN_SASL_JAAS_CONFIG: &login >-
        org.apache.kafka.common.security.plain.PlainLoginModule required
        username="tidemark" password="${KAFKA_PASSWORD:?}" user_tidemark="${KAFKA_PASSWORD:?}";
      KAFKA_LISTENER_NAME_CONTROLLER_PLAIN_SASL_JAAS_CONFIG: *login
      KAFKA_LISTENER_NAME_HOST_PLAIN_SASL_JAAS_CONFIG: *login
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/localhost/9092"]
      interval: 15s
      timeout: 15s
      retries: 10

  clickhouse:
    image: clickhouse/clickhouse-server:26.11
    restart: unless-stopped
    ports: ["127.0.0.1:18123:8123"]
    ulimits: {nofile: 262144}
    cap_add: [SYS_NICE]
    volumes:
      - clickhouse:/var/lib/clickhouse
      - ./clickhouse/backups.xml:/etc/clickhouse-server/config.d/backups.xml:ro
      - ./clickhouse/merges.xml:/etc/clickhouse-server/config.d/merges.xml:ro
    environment:
      CLICKHOUSE_USER: tidemark
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?}
      CLICKHOUSE_DEFAULT_ACCESS_MANAGEMENT: 1
    healthcheck:
      test: [CMD, wget, --quiet, --spider, "http://127.0.0.1:8123/ping"]
      interval: 5s
      retries: 20

  migrate:
    <<: *tidemark
    build: {context: .., dockerfile: infra/Dockerfile}
    pull_policy: build
    command: [migrate]
    restart: on-failure
    environment: *engines
    depends_on:
      kafka: {condition: service_healthy}
      clickhouse: {condition: service_healthy}

  worker:
    <<: *tidemark
    # Each of several workers must tell the API its own address.
    entrypoint: [sh, -c, 'TIDEMARK_WORKER_HOST=$$(hostname -i) exec tidemark worker']
    environment:
      <<: *engines
      TIDEMARK_WORKER_PORT: 9464

  api:
    <<: *tidemark
    command: [serve, --host, 0.0.0.0, --port, "8080"]
    ports: ["127.0.0.1:8080:8080"]
    environment:
      <<: *engines
      TIDEMARK_API_KEY: ${TIDEMARK_API_KEY:?}

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["prometheus:/prometheus", "./prometheus:/etc/prometheus:ro"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - grafana:/var/lib/grafana
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?}

volumes:
  kafka:
  clickhouse:
  prometheus:
  grafana:
