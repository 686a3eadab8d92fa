CREATE TABLE IF NOT EXISTS usage_counts (
    org LowCardinality(String),
    day Date,
    partition UInt16,
    message_count SimpleAggregateFunction(sum, UInt64),
    point_count SimpleAggregateFunction(sum, UInt64),
    batch SimpleAggregateFunction(max, UInt64)
) ENGINE = AggregatingMergeTree
ORDER BY (org, day, partition)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 60;

CREATE MATERIALIZED VIEW IF NOT EXISTS fill_usage_counts TO usage_counts AS
SELECT org, toDate(arrived_at) AS day, partition, batch,
    JSONExtractUInt(note, 'messages') AS message_count, JSONExtractUInt(note, 'data_points') AS point_count
FROM ingest WHERE to_usage;

-- The index of the dead-letter topic. A replay replaces a letter's row: with no reason, if it succeeded.
CREATE TABLE IF NOT EXISTS letters (
    org String,
    device String,
    life UInt32,
    arrived_at DateTime64(3, 'UTC'),
    partition UInt16,
    offset Int64,
    reason LowCardinality(String),
    detail String,
    records Array(UInt16) COMMENT 'Those refused, by their place in the message; empty for all of it',
    letter_offset Int64 COMMENT 'Where the bytes are in the dead-letter topic',
    written_at DateTime64(3, 'UTC'),
    batch UInt64
) ENGINE = ReplacingMergeTree(batch)
PARTITION BY toDate(arrived_at)
ORDER BY (arrived_at, partition, offset)
TTL toDate(written_at) + INTERVAL 15 DAY
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 60;

CREATE MATERIALIZED VIEW IF NOT EXISTS fill_letters TO letters AS
SELECT org, device, life, arrived_at, ts AS written_at, batch,
    JSONExtractUInt(note, 'partition') AS partition,
    JSONExtractInt(note, 'offset') AS offset,
    JSONExtractString(note, 'reason') AS reason,
    JSONExtractString(note, 'detail') AS detail,
    JSONExtract(note, 'records', 'Array(UInt16)') AS records,
    JSONExtractInt(note, 'letter_offset') AS letter_offset
FROM ingest WHERE kind = 'letter';

-- What became of the messages whose sender asked to know.
CREATE TABLE IF NOT EXISTS receipts (
    receipt UInt64,
    batch UInt64,
    partition UInt16,
    note String,
    written_at DateTime('UTC')
) ENGINE = ReplacingMergeTree
PARTITION BY toDate(written_at)
ORDER BY (receipt, batch, partition)
TTL toDate(written_at) + INTERVAL 8 DAY
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 60;

CREATE MATERIALIZED VIEW IF NOT EXISTS fill_receipts TO receipts AS
SELECT fingerprint AS receipt, batch, partition, note, ts AS written_at FROM ingest WHERE kind = 'receipt';
