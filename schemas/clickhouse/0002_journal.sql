-- A worker writes all that it decided about a batch here first, as one part. Whatever happens next, the batch
-- can be finished from these rows. They are dropped once it is committed.
CREATE TABLE IF NOT EXISTS journal (
    batch UInt64 COMMENT 'The owner epoch, shifted left by 32 bits, plus a counter',
    partition UInt16 COMMENT 'Of the messages topic',
    kind Enum8(
        'reading' = 1, 'old_reading' = 2, 'attributes' = 3, 'seen' = 4,
        'usage' = 5, 'letter' = 6, 'receipt' = 7, 'checkpoint' = 8
    ),
    org String,
    device String,
    life UInt32,
    ts DateTime64(3, 'UTC'),
    arrived_at DateTime64(3, 'UTC'),
    revision UInt32 COMMENT '0 for the first record at its timestamp, 1 for the first correction, and so on',
    fingerprint UInt64,
    moves_latest Bool,
    is_recent Bool,
    number_ids Array(UInt32),
    number_values Array(Float64),
    other_ids Array(UInt32),
    other_keys Array(String),
    other_values Array(String) COMMENT 'JSON text',
    note String COMMENT 'JSON, for the kinds that hold no values'
) ENGINE = MergeTree
PARTITION BY batch
ORDER BY ()
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_bytes_for_wide_part = '1Gi',
    index_granularity = 1048576, index_granularity_bytes = '1Gi', old_parts_lifetime = 1,
    default_compression_codec = 'LZ4', ratio_of_defaults_for_sparse_serialization = 1;

-- Journal rows pass through here, and materialized views take them to every other table. Tables in which a row
-- would count twice have a flag, which a repair clears for the rows that they hold already.
CREATE TABLE IF NOT EXISTS ingest (
    batch UInt64,
    partition UInt16,
    kind Enum8(
        'reading' = 1, 'old_reading' = 2, 'attributes' = 3, 'seen' = 4,
        'usage' = 5, 'letter' = 6, 'receipt' = 7, 'checkpoint' = 8
    ),
    org LowCardinality(String),
    device String,
    life UInt32,
    ts DateTime64(3, 'UTC'),
    arrived_at DateTime64(3, 'UTC'),
    revision UInt32,
    fingerprint UInt64,
    moves_latest Bool,
    is_recent Bool,
    number_ids Array(UInt32),
    number_values Array(Float64),
    other_ids Array(UInt32),
    other_keys Array(String),
    other_values Array(String),
    note String,
    to_raw Bool,
    to_minutes Bool,
    to_hours Bool,
    to_days Bool,
    to_usage Bool
) ENGINE = Null;

-- How far each partition is committed. Kafka's own committed offsets only mirror this.
CREATE TABLE IF NOT EXISTS checkpoints (
    partition UInt16,
    batch UInt64,
    note String COMMENT 'The topic generation, the next offset, and what was taken from other partitions'
) ENGINE = ReplacingMergeTree(batch)
ORDER BY partition
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 60;
