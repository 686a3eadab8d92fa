-- The tables of format 2. docs/storage.md explains them.
-- A device is named by `org`, `device` and `incarnation`, which is the number of times that it has been deleted.
-- In a list of keys, each key ends with a newline. A tab before a key marks a value that no longer counts.
-- ClickHouse runs a function on a LowCardinality column's whole dictionary, whatever the row policy, and an error
-- can then quote another organisation's entry. So no name is of that type, and views read the `encoded_` lists of
-- keys only through their aliases, which are all that analysts may read.

-- What the control log has decided: organisations, key ids, flows, profiles, deletions and owners.
-- One table, so that all the records of one event are stored together or not at all.
CREATE TABLE IF NOT EXISTS control_records (
    kind LowCardinality(String),
    org String,
    name String,
    number UInt64,
    body String,
    sequence UInt64 COMMENT 'The place of its event in the control log',
    at DateTime64(3, 'UTC')
) ENGINE = ReplacingMergeTree(sequence)
ORDER BY (kind, org, name, number)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, index_granularity = 1024;

-- API keys and device tokens. They need no order, so they stay out of the control log.
CREATE TABLE IF NOT EXISTS credentials (
    digest String COMMENT 'The SHA-256 of the secret, in hexadecimal',
    id String,
    org String,
    scope LowCardinality(String),
    device String,
    incarnation UInt32,
    created_at DateTime64(3, 'UTC'),
    revoked UInt8
) ENGINE = ReplacingMergeTree(revoked)
ORDER BY digest
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, index_granularity = 1024;

-- The only table that a batch writes. One insert is one part, so a batch is there whole or not at all.
-- Each of a record's first eight numbers has a column, so that a question about one key reads one column.
CREATE TABLE IF NOT EXISTS head (
    segment UInt32,
    batch UInt64 COMMENT 'The owner epoch, shifted left by 32 bits, plus a counter',
    online_seconds UInt32 COMMENT 'For how long after an arrival its device is online',
    partition UInt16 COMMENT 'Of the messages topic',
    kind Enum8(
        'reading' = 1, 'replaced' = 2, 'attributes' = 3, 'seen' = 4,
        'usage' = 5, 'dead_letter' = 6, 'receipt' = 7, 'checkpoint' = 8
    ),
    org String,
    device String,
    incarnation UInt32,
    ts DateTime64(3, 'UTC'),
    revision UInt32 COMMENT '0 for the first record at its timestamp, 1 for the first correction, and so on',
    arrived_at DateTime64(3, 'UTC'),
    age Enum8('raw' = 0, 'old' = 1, 'expired' = 2)
        COMMENT 'An old record is only for rollups and latest values, and an expired one only for latest values',
    moves_latest Enum8('no' = 0, 'perhaps' = 1, 'yes' = 2),
    is_recent Bool,
    fingerprint UInt64,
    encoded_number_keys LowCardinality(String),
    number_1 Float64, number_2 Float64, number_3 Float64, number_4 Float64,
    number_5 Float64, number_6 Float64, number_7 Float64, number_8 Float64,
    more_numbers Array(Float64),
    encoded_other_keys LowCardinality(String),
    other_values Array(String) COMMENT 'JSON text',
    note String COMMENT 'JSON, for the kinds that hold no values',
    number_keys String ALIAS encoded_number_keys,
    other_keys String ALIAS encoded_other_keys,
    key_1 String ALIAS substringIndex(substringIndex(encoded_number_keys, '\n', 1), '\n', -1),
    key_2 String ALIAS substringIndex(substringIndex(encoded_number_keys, '\n', 2), '\n', -1),
    key_3 String ALIAS substringIndex(substringIndex(encoded_number_keys, '\n', 3), '\n', -1),
    key_4 String ALIAS substringIndex(substringIndex(encoded_number_keys, '\n', 4), '\n', -1),
    key_5 String ALIAS substringIndex(substringIndex(encoded_number_keys, '\n', 5), '\n', -1),
    key_6 String ALIAS substringIndex(substringIndex(encoded_number_keys, '\n', 6), '\n', -1),
    key_7 String ALIAS substringIndex(substringIndex(encoded_number_keys, '\n', 7), '\n', -1),
    key_8 String ALIAS substringIndex(substringIndex(encoded_number_keys, '\n', 8), '\n', -1),
    key_9 String ALIAS substringIndex(substringIndex(encoded_number_keys, '\n', 9), '\n', -1),
    INDEX by_time ts TYPE minmax GRANULARITY 1,
    INDEX by_batch batch TYPE minmax GRANULARITY 1024
) ENGINE = MergeTree
PARTITION BY segment
ORDER BY (kind, org, device, incarnation, ts)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 5, index_granularity = 1024,
    min_bytes_for_wide_part = '64Mi', default_compression_codec = 'LZ4', max_bytes_to_merge_at_max_space_in_pool = '32Mi';

-- How far the head has been compacted. Every column only grows, and one row moves several at once.
CREATE TABLE IF NOT EXISTS compaction_state (
    only UInt8,
    claim SimpleAggregateFunction(max, UInt64) COMMENT 'Only the process that made the newest claim may compact',
    closed SimpleAggregateFunction(max, UInt32) COMMENT 'Batches go to the segment after this one',
    compacted SimpleAggregateFunction(max, UInt32) COMMENT 'The last segment that was compacted',
    open_from SimpleAggregateFunction(max, DateTime('UTC')) COMMENT 'The first hour that has not closed',
    emptied SimpleAggregateFunction(max, UInt32) COMMENT 'The last segment of which nothing is needed any more',
    compacted_ms SimpleAggregateFunction(max, Int64),
    trimmed_ms SimpleAggregateFunction(max, Int64) COMMENT 'When series were last checked against maxData',
    plans_applied SimpleAggregateFunction(max, UInt64) COMMENT 'The last change of a plan that TTLs follow'
) ENGINE = AggregatingMergeTree
ORDER BY only
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 60;

-- The hours for which the compaction that is under way moves readings out of the head.
CREATE TABLE IF NOT EXISTS touched_hours (
    claim UInt64,
    slice UInt32,
    org String,
    device String,
    incarnation UInt32,
    hour DateTime('UTC'),
    dense Bool
) ENGINE = MergeTree
PARTITION BY claim
ORDER BY slice
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 5, default_compression_codec = 'LZ4';

-- In this table and the rollups, `kept_days` is the organisation's plan for the level: 90 days for raw rows
-- and 31 for minutes, unless the plan says otherwise. TTLs run a day or two behind the views.
-- They stop at day 49000, in 2104, because ClickHouse holds a TTL as a DateTime.
-- Records that come very late share the partition of the day on which they are stored, so that a compaction
-- writes to few partitions whatever it is sent.
CREATE TABLE IF NOT EXISTS raw_records (
    org String,
    device String,
    incarnation UInt32,
    ts DateTime64(3, 'UTC') CODEC(Delta, ZSTD(1)),
    revision UInt32,
    age Enum8('raw' = 0, 'old' = 1, 'expired' = 2),
    fingerprint_rest UInt64 COMMENT 'The fingerprint, less the part that follows from the numbers',
    encoded_number_keys LowCardinality(String),
    number_1 Float64, number_2 Float64, number_3 Float64, number_4 Float64,
    number_5 Float64, number_6 Float64, number_7 Float64, number_8 Float64,
    more_numbers Array(Float64),
    encoded_other_keys LowCardinality(String),
    other_values Array(String),
    dense Bool COMMENT 'Whether minute_rollups counts its numbers',
    summarised Bool COMMENT 'Whether partial_hours counts its numbers',
    compaction UInt32,
    stored_on Date COMMENT 'Set only for a record that came late by 90 days, or too late for its plan',
    kept_days UInt16 DEFAULT 90,
    number_keys String ALIAS encoded_number_keys,
    other_keys String ALIAS encoded_other_keys,
    key_1 String ALIAS substringIndex(substringIndex(encoded_number_keys, '\n', 1), '\n', -1),
    key_2 String ALIAS substringIndex(substringIndex(encoded_number_keys, '\n', 2), '\n', -1),
    key_3 String ALIAS substringIndex(substringIndex(encoded_number_keys, '\n', 3), '\n', -1),
    key_4 String ALIAS substringIndex(substringIndex(encoded_number_keys, '\n', 4), '\n', -1),
    key_5 String ALIAS substringIndex(substringIndex(encoded_number_keys, '\n', 5), '\n', -1),
    key_6 String ALIAS substringIndex(substringIndex(encoded_number_keys, '\n', 6), '\n', -1),
    key_7 String ALIAS substringIndex(substringIndex(encoded_number_keys, '\n', 7), '\n', -1),
    key_8 String ALIAS substringIndex(substringIndex(encoded_number_keys, '\n', 8), '\n', -1),
    key_9 String ALIAS substringIndex(substringIndex(encoded_number_keys, '\n', 9), '\n', -1),
    INDEX by_compaction compaction TYPE minmax GRANULARITY 1024,
    INDEX by_density (dense, ts) TYPE minmax GRANULARITY 1
) ENGINE = MergeTree
PARTITION BY greatest(toDate(ts), stored_on)
ORDER BY (org, device, incarnation, ts)
TTL toDate(least(toUInt32(toDate(ts)) + kept_days + 2, 49000))
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 60, index_granularity = 2048,
    default_compression_codec = 'ZSTD(1)', max_bytes_to_merge_at_max_space_in_pool = '4Gi';

-- Only for devices that send many times a minute. Reads work the other minutes out from raw rows.
CREATE TABLE IF NOT EXISTS minute_rollups (
    org String,
    device String,
    incarnation UInt32,
    key String,
    ts DateTime('UTC') CODEC(Delta, ZSTD(1)),
    total Float64,
    points UInt64 COMMENT '0 where corrections have left the bucket no number',
    low Float64,
    high Float64,
    last Float64,
    last_ms UInt32 COMMENT 'From the start of the bucket',
    compaction UInt32,
    kept_days UInt16 DEFAULT 31
) ENGINE = ReplacingMergeTree(compaction)
PARTITION BY toDate(ts)
ORDER BY (org, device, incarnation, key, ts)
TTL toDate(ts) + kept_days + 2
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 60, index_granularity = 2048,
    default_compression_codec = 'ZSTD(1)';

-- By the quarter, since a read pays for each part, and a year of hours is the longest that is common.
-- The columns that depend on the order of readings are NaN where some of an hour's readings were not at hand.
CREATE TABLE IF NOT EXISTS hour_rollups (
    org String,
    device String,
    incarnation UInt32,
    key String,
    ts DateTime('UTC') CODEC(Delta, ZSTD(1)),
    total Float64,
    points UInt64,
    low Float64,
    high Float64,
    last Float64,
    last_ms UInt32,
    first Float64 DEFAULT nan,
    first_ms UInt32,
    integral Float64 DEFAULT nan COMMENT 'Each value but the last, times the milliseconds until the next',
    increase Float64 DEFAULT nan COMMENT 'What a counter added from its first reading that is not zero',
    counter_first Float64 COMMENT 'That reading, where it is not the first',
    counter_first_ms UInt32,
    counter_last Float64 COMMENT 'The last positive reading, where only zeros follow it',
    counter_last_ms UInt32,
    received UInt64 COMMENT 'The points, and the numbers that corrections have replaced',
    compaction UInt32,
    version UInt128 MATERIALIZED bitShiftLeft(toUInt128(received), 32) + compaction
        COMMENT 'An hour that was worked out from fewer numbers never replaces one from more',
    kept_days UInt16 DEFAULT 65535
) ENGINE = ReplacingMergeTree(version)
PARTITION BY toStartOfQuarter(ts)
ORDER BY (org, device, incarnation, key, ts)
TTL toDate(least(toUInt32(toDate(ts)) + kept_days + 2, 49000))
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 60, index_granularity = 1024,
    default_compression_codec = 'ZSTD(1)', max_bytes_to_merge_at_max_space_in_pool = '4Gi';

-- Stands in for those numbers of an hour that raw rows no longer have, when the hour is worked out again.
CREATE TABLE IF NOT EXISTS partial_hours (
    org String,
    device String,
    incarnation UInt32,
    key String,
    ts DateTime('UTC'),
    total Float64,
    points UInt64,
    low Float64,
    high Float64,
    last Float64,
    last_ms UInt32,
    received UInt64,
    kept_days UInt16 DEFAULT 65535
) ENGINE = ReplacingMergeTree(received)
ORDER BY (org, device, incarnation, key, ts)
TTL toDate(least(toUInt32(toDate(ts)) + kept_days + 2, 49000))
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 60, index_granularity = 1024,
    default_compression_codec = 'ZSTD(1)';

CREATE TABLE IF NOT EXISTS day_rollups (
    org String,
    device String,
    incarnation UInt32,
    key String,
    ts DateTime('UTC') CODEC(Delta, ZSTD(1)),
    total Float64,
    points UInt64,
    low Float64,
    high Float64,
    last Float64,
    last_ms UInt32,
    compaction UInt32,
    kept_days UInt16 DEFAULT 65535
) ENGINE = ReplacingMergeTree(compaction)
PARTITION BY toYear(ts)
ORDER BY (org, device, incarnation, key, ts)
TTL toDate(least(toUInt32(toDate(ts)) + kept_days + 2, 49000))
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 60, index_granularity = 1024,
    default_compression_codec = 'ZSTD(1)';

-- In `latest_values` and `attribute_values`, `text` is the JSON text of a value that is no number, or empty.
CREATE TABLE IF NOT EXISTS latest_values (
    org String,
    device String,
    incarnation UInt32,
    key String,
    rank UInt64 COMMENT 'The timestamp, shifted left by 21 bits, then the earlier arrival',
    value Float64,
    text String,
    partition UInt16,
    batch UInt64,
    version UInt128 MATERIALIZED bitShiftLeft(toUInt128(bitShiftRight(rank, 21)), 85)
        + bitShiftLeft(toUInt128(bitNot(batch)), 21) + rank % 2097152
        COMMENT 'At one timestamp the earlier batch wins, even if revisions began anew when its row expired',
    INDEX by_batch batch TYPE minmax GRANULARITY 64
) ENGINE = ReplacingMergeTree(version)
ORDER BY (org, device, incarnation, key)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 60, index_granularity = 2048,
    default_compression_codec = 'LZ4';

CREATE TABLE IF NOT EXISTS attribute_values (
    org String,
    device String,
    incarnation UInt32,
    key String,
    rank UInt256 COMMENT 'The arrival, then the batch, then the place in it',
    ts DateTime64(3, 'UTC'),
    value Float64,
    text String
) ENGINE = ReplacingMergeTree(rank)
ORDER BY (org, device, incarnation, key)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 60, index_granularity = 1024,
    default_compression_codec = 'LZ4';

CREATE TABLE IF NOT EXISTS device_presence (
    org String,
    device String,
    incarnation UInt32,
    last_seen DateTime64(3, 'UTC'),
    online_seconds UInt32
) ENGINE = ReplacingMergeTree(last_seen)
ORDER BY (org, device, incarnation)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 60, index_granularity = 1024,
    default_compression_codec = 'LZ4';

CREATE TABLE IF NOT EXISTS usage_counts (
    org String,
    day Date,
    segment UInt32 COMMENT 'The last that is counted here',
    messages UInt64,
    data_points UInt64
) ENGINE = ReplacingMergeTree(segment)
ORDER BY (org, day)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 60;

-- The index of the dead-letter topic. A replay replaces a letter's row: with no reason, if it succeeded.
CREATE TABLE IF NOT EXISTS dead_letter_index (
    org String,
    device String,
    incarnation UInt32,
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

-- How far each partition is committed. Kafka's own committed offsets only mirror this.
CREATE TABLE IF NOT EXISTS checkpoints (
    partition UInt16,
    batch UInt64,
    note String COMMENT 'The topic generation, the next offset, and what was taken from other partitions'
) ENGINE = ReplacingMergeTree(batch)
ORDER BY partition
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 60;

-- maxData and forgetTime, as the worker that started last has them.
CREATE TABLE IF NOT EXISTS window_limits (
    only UInt8,
    max_data UInt32,
    forget_seconds Int64,
    set_at DateTime64(6, 'UTC') DEFAULT now64(6)
) ENGINE = ReplacingMergeTree(set_at)
ORDER BY only
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 60;

-- The state manager's table. One row a record, which costs far less to write than one an event.
-- An event is erased by marking its key, and a partition is rewritten when it has lost most of its records.
CREATE TABLE IF NOT EXISTS recent_records (
    compaction UInt32,
    org String,
    device String,
    incarnation UInt32,
    ts DateTime64(3, 'UTC'),
    revision UInt32,
    encoded_keys LowCardinality(String) COMMENT 'Those of the numbers, then those of the texts',
    numbers Array(Float64),
    texts Array(String) COMMENT 'JSON text',
    keys String ALIAS encoded_keys
) ENGINE = MergeTree
PARTITION BY compaction
ORDER BY (org, device, incarnation, ts)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 60, index_granularity = 1024,
    default_compression_codec = 'LZ4', max_bytes_to_merge_at_max_space_in_pool = '16Mi';

-- The events that the trim which is under way will erase. An empty key stands for all of a record's keys.
CREATE TABLE IF NOT EXISTS surplus_events (
    org String,
    device String,
    incarnation UInt32,
    key String,
    events Array(UInt64) COMMENT 'The timestamp, shifted left by 21 bits, then the revision'
) ENGINE = MergeTree
ORDER BY ()
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 5, default_compression_codec = 'LZ4';

-- A purge is one pass over the tables, for all the deletions that waited when it began.
CREATE TABLE IF NOT EXISTS device_purges (
    through UInt64 COMMENT 'The place of its last deletion in the control log',
    stage Enum8('erasing' = 1, 'freeing' = 2, 'done' = 3),
    steps_done UInt32,
    steps UInt32,
    waiting_for String,
    erased_at UInt32 COMMENT 'In seconds, by the clock of the database',
    version UInt64 MATERIALIZED bitShiftLeft(toUInt64(stage), 56) + toUInt64(toUnixTimestamp64Micro(now64(6)))
) ENGINE = ReplacingMergeTree(version)
ORDER BY through
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 60;
