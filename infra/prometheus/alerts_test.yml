# promtool test rules infra/prometheus/alerts_test.yml
rule_files: [alerts.yml]

tests:
  - name: ingest that commits nothing is stalled; a slow or idle worker is not
    interval: 1m
    input_series:
      - {series: 'tidemark_lag_seconds{instance="stuck", partition="0"}', values: 0+60x20}
      - {series: 'tidemark_insert_duration_seconds_count{instance="stuck"}', values: 7x20}
      - {series: 'tidemark_lag_seconds{instance="slow", partition="1"}', values: 0+60x20}
      - {series: 'tidemark_insert_duration_seconds_count{instance="slow"}', values: 0+60x20}
      - {series: 'tidemark_lag_seconds{instance="idle", partition="2"}', values: 0x20}
      - {series: 'tidemark_insert_duration_seconds_count{instance="idle"}', values: 7x20}
    alert_rule_test:
      - {alertname: TidemarkIngestStalled, eval_time: 4m, exp_alerts: []}
      - alertname: TidemarkIngestStalled
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: stuck}
            exp_annotations:
              summary: Worker stuck has messages waiting and commits none.
              action: Its /readyz names what it waits for. Restore that service; Kafka keeps the messages.

  - name: the last worker goes
    interval: 1m
    input_series:
      - {series: 'tidemark_lag_messages{partition="0"}', values: 0x10 stale}
    alert_rule_test:
      - {alertname: TidemarkNoWorkers, eval_time: 12m, exp_alerts: []}
      - alertname: TidemarkNoWorkers
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No worker owns a partition.
              action: Start a worker, or read the last line of its log for why it cannot start.

  - name: lag passes three and a half days
    interval: 1m
    input_series:
      - {series: 'tidemark_lag_seconds{partition="0"}', values: 301200+60x60}
    alert_rule_test:
      - {alertname: TidemarkLagNearsRetention, eval_time: 20m, exp_alerts: []}
      - alertname: TidemarkLagNearsRetention
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Unread messages have used half of their time in Kafka.
              action: Raise retention.ms on the messages topic now, then add workers.

  - name: offsets expire under a running worker
    interval: 1m
    input_series:
      - {series: 'tidemark_expired_offsets_total{instance="a"}', values: 0x70 9x10}
    alert_rule_test:
      - {alertname: TidemarkMessagesExpired, eval_time: 65m, exp_alerts: []}
      - alertname: TidemarkMessagesExpired
        eval_time: 75m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: Kafka deleted messages that no worker had read.
              action: The log's DATA LOST line has the offsets. Have that period sent again; duplicates are dropped.

  - name: a new worker finds that offsets have expired
    interval: 1m
    input_series:
      - {series: 'tidemark_expired_offsets_total{instance="a"}', values: 9x90}
    alert_rule_test:
      - {alertname: TidemarkMessagesExpired, eval_time: 80m, exp_alerts: []}
      - alertname: TidemarkMessagesExpired
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: Kafka deleted messages that no worker had read.
              action: The log's DATA LOST line has the offsets. Have that period sent again; duplicates are dropped.

  - name: dead letters keep coming; a single one is no alert
    interval: 1m
    input_series:
      - {series: 'tidemark_dead_letters_total{reason="invalid"}', values: 0+5x30}
      - {series: 'tidemark_dead_letters_total{reason="too_old"}', values: 0x5 1x25}
    alert_rule_test:
      - {alertname: TidemarkDeadLetters, eval_time: 10m, exp_alerts: []}
      - alertname: TidemarkDeadLetters
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, reason: invalid}
            exp_annotations:
              summary: Messages keep being refused as invalid.
              action: See `tidemark dead-letters`, fix the sender or the flow, and replay them within 14 days.

  - name: a key is skipped
    interval: 1m
    input_series:
      - {series: 'tidemark_skipped_keys_total', values: 0x10 3x10}
    alert_rule_test:
      - {alertname: TidemarkKeyCapReached, eval_time: 9m, exp_alerts: []}
      - alertname: TidemarkKeyCapReached
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Values are being left out because an organisation has reached max_keys.
              action: Count the `keys` view by org. Raise that plan's max_keys, or drop runaway keys in its flow.

  - name: the one collecting worker stops collecting
    interval: 1m
    input_series:
      - {series: 'tidemark_collector_last_success_timestamp_seconds{instance="a"}', values: 0+60x60 3600x60}
      - {series: 'tidemark_collector_last_success_timestamp_seconds{instance="b"}', values: 0x120}
    alert_rule_test:
      - {alertname: TidemarkCollectorStuck, eval_time: 80m, exp_alerts: []}
      - alertname: TidemarkCollectorStuck
        eval_time: 110m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Expired recent events are not being erased from ClickHouse.
              action: Look for "maintenance will try again" in the log of partition 0's worker, then at system.mutations.

  - name: a deletion passes six hours
    interval: 1m
    input_series:
      - {series: 'tidemark_oldest_pending_deletion_seconds', values: 20400+60x60}
    alert_rule_test:
      - {alertname: TidemarkDeletionStuck, eval_time: 20m, exp_alerts: []}
      - alertname: TidemarkDeletionStuck
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A device that was deleted over six hours ago is still on disk.
              action: Read waiting_for in the `device_purges` table, then look at system.mutations and free disk space.

  - name: rebalances go on; those of one rollout are no alert
    interval: 1m
    input_series:
      - {series: 'tidemark_rebalances_total', values: 0+4x4 16x35 16+2x40}
    alert_rule_test:
      - {alertname: TidemarkRebalancing, eval_time: 20m, exp_alerts: []}
      - alertname: TidemarkRebalancing
        eval_time: 75m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Workers keep joining and leaving their group.
              action: Look for a worker that restarts or lacks CPU. On a slow network, raise TIDEMARK_SESSION_SECONDS.

  - name: requests begin to fail; probes and callers' mistakes do not count
    interval: 1m
    input_series:
      - {series: 'tidemark_http_requests_total{route="/api/v1/orgs", status="401"}', values: 0+90x40}
      - {series: 'tidemark_http_requests_total{route="/readyz", status="503"}', values: 0+90x40}
      - {series: 'tidemark_http_requests_total{route="/api/v1/orgs", status="503"}', values: 0x20 10+10x20}
    alert_rule_test:
      - {alertname: TidemarkApiErrors, eval_time: 19m, exp_alerts: []}
      - alertname: TidemarkApiErrors
        eval_time: 38m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Over 5% of API requests fail.
              action: For 503, /readyz?need=both names the engine that is away. For 504, check lag. For 500, read the log.

  - name: one compaction fails, and later all of them do
    interval: 1m
    input_series:
      - {series: tidemark_compaction_failures_total, values: 0x5 1x55 2+12x60}
    alert_rule_test:
      - {alertname: TidemarkCompactionFailing, eval_time: 55m, exp_alerts: []}
      - alertname: TidemarkCompactionFailing
        eval_time: 100m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The head is not being compacted. Reads slow down, and at 250M rows readings wait in Kafka.
              action: Look for "maintenance will try again" in the log of partition 0's worker, then at free disk space.

  - name: a process stops answering
    interval: 1m
    input_series:
      - {series: 'up{job="tidemark-api", instance="a"}', values: 1x5 0x15}
      - {series: 'up{job="other", instance="b"}', values: 0x20}
    alert_rule_test:
      - {alertname: TidemarkProcessDown, eval_time: 8m, exp_alerts: []}
      - alertname: TidemarkProcessDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: tidemark-api, instance: a}
            exp_annotations:
              summary: tidemark-api at a does not answer.
              action: Read the last line of its log, and check whether it was killed for memory.
