groups:
  - name: tidemark
    rules:
      - alert: TidemarkIngestStalled
        expr: |
          max by (instance) (tidemark_lag_seconds) > 120
          and on (instance) rate(tidemark_insert_duration_seconds_count[2m]) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Worker {{ $labels.instance }} has messages waiting and commits none.
          action: Its /readyz names what it waits for. Restore that service; Kafka keeps the messages.

      - alert: TidemarkNoWorkers
        expr: absent(tidemark_lag_messages)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker owns a partition.
          action: Start a worker, or read the last line of its log for why it cannot start.

      # Half of the messages topic's retention.ms, which is 7 days unless you have changed it.
      - alert: TidemarkLagNearsRetention
        expr: max(tidemark_lag_seconds) > 7 * 86400 / 2
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Unread messages have used half of their time in Kafka.
          action: Raise retention.ms on the messages topic now, then add workers.

      # A worker finds the loss as it starts, so its first scrape may show it already.
      - alert: TidemarkMessagesExpired
        expr: |
          increase(tidemark_expired_offsets_total[1h]) > 0
          or (tidemark_expired_offsets_total > 0 unless tidemark_expired_offsets_total offset 1h)
        labels: {severity: critical}
        annotations:
          summary: Kafka deleted messages that no worker had read.
          action: The log's DATA LOST line has the offsets. Have that period sent again; duplicates are dropped.

      - alert: TidemarkDeadLetters
        expr: sum by (reason) (rate(tidemark_dead_letters_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Messages keep being refused as {{ $labels.reason }}.
          action: See `tidemark dead-letters`, fix the sender or the flow, and replay them within 14 days.

      - alert: TidemarkKeyCapReached
        expr: sum(increase(tidemark_skipped_keys_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Values are being left out because an organisation has reached max_keys.
          action: Count the `keys` view by org. Raise that plan's max_keys, or drop runaway keys in its flow.

      # Six periods at the default TIDEMARK_FORGET_PERIOD. One worker collects, so the newest time counts.
      - alert: TidemarkCollectorStuck
        expr: time() - max(tidemark_collector_last_success_timestamp_seconds) > 6 * 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Expired recent events are not being erased from ClickHouse.
          action: Look for "maintenance will try again" in the log of partition 0's worker, then at system.mutations.

      - alert: TidemarkCompactionFailing
        expr: sum(increase(tidemark_compaction_failures_total[10m])) > 0
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: The head is not being compacted. Reads slow down, and at 250M rows readings wait in Kafka.
          action: Look for "maintenance will try again" in the log of partition 0's worker, then at free disk space.

      - alert: TidemarkDeletionStuck
        expr: max(tidemark_oldest_pending_deletion_seconds) > 6 * 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A device that was deleted over six hours ago is still on disk.
          action: Read waiting_for in the `device_purges` table, then look at system.mutations and free disk space.

      - alert: TidemarkRebalancing
        expr: max(increase(tidemark_rebalances_total[15m])) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Workers keep joining and leaving their group.
          action: Look for a worker that restarts or lacks CPU. On a slow network, raise TIDEMARK_SESSION_SECONDS.

      - alert: TidemarkApiErrors
        expr: |
          sum(rate(tidemark_http_requests_total{status=~"5..", route=~"/api/.*"}[5m]))
          / sum(rate(tidemark_http_requests_total{route=~"/api/.*"}[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of API requests fail.
          action: For 503, /readyz?need=both names the engine that is away. For 504, check lag. For 500, read the log.

      - alert: TidemarkProcessDown
        expr: up{job=~"tidemark-(worker|api)"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} at {{ $labels.instance }} does not answer."
          action: Read the last line of its log, and check whether it was killed for memory.
