-- TTLs run a day or two behind the limits that the views apply, so that a plan can be lengthened safely.
-- Shorter plans are compiled into each TTL, by pipeline/store/retention.py.

CREATE TABLE IF NOT EXISTS raw (
    org String CODEC(ZSTD(1)),
    device String CODEC(ZSTD(1)),
    life UInt32 CODEC(ZSTD(1)),
    ts DateTime64(3, 'UTC') CODEC(Delta, ZSTD(1)),
    revision UInt32 CODEC(ZSTD(1)),
    fingerprint UInt64 CODEC(NONE),
    batch UInt64 CODEC(ZSTD(1)),
    number_ids Array(UInt32) CODEC(ZSTD(1)),
    number_values Array(Float64) CODEC(ZSTD(3)),
    other_keys Array(LowCardinality(String)) CODEC(ZSTD(1)),
    other_values Array(String) CODEC(ZSTD(1))
) ENGINE = MergeTree
PARTITION BY toDate(ts)
ORDER BY (org, device, life, ts)
TTL toDate(ts) + INTERVAL 92 DAY
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 60, index_granularity = 1024,
    materialize_ttl_recalculate_only = 1;

CREATE MATERIALIZED VIEW IF NOT EXISTS fill_raw TO raw AS
SELECT org, device, life, ts, revision, fingerprint, batch, number_ids, number_values, other_keys, other_values
FROM ingest WHERE to_raw;

-- All that is kept of a record that arrived too old for `raw`: enough to know it again.
CREATE TABLE IF NOT EXISTS old_fingerprints (
    org String CODEC(ZSTD(1)),
    device String CODEC(ZSTD(1)),
    life UInt32 CODEC(ZSTD(1)),
    ts DateTime64(3, 'UTC') CODEC(Delta, ZSTD(1)),
    revision UInt32 CODEC(ZSTD(1)),
    fingerprint UInt64 CODEC(NONE),
    numbers UInt16 COMMENT 'How many it added to its hour' CODEC(ZSTD(1)),
    arrived_at DateTime('UTC') CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree
PARTITION BY toYYYYMM(arrived_at)
ORDER BY (org, device, life, ts, fingerprint)
TTL toDate(arrived_at) + INTERVAL 92 DAY
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 60, index_granularity = 1024;

CREATE MATERIALIZED VIEW IF NOT EXISTS fill_old_fingerprints TO old_fingerprints AS
SELECT org, device, life, ts, revision, fingerprint, length(number_ids) AS numbers, arrived_at
FROM ingest WHERE kind = 'old_reading';

-- One row a number, on its way to the rollups. `ranked_last` holds the value's bits under its rank: a later
-- time of day wins, then the earlier arrival.
CREATE TABLE IF NOT EXISTS ingest_numbers (
    org String,
    device String,
    life UInt32,
    key_id UInt32,
    minute DateTime('UTC'),
    value Float64,
    ranked_last UInt128,
    batch UInt64,
    to_minutes Bool,
    to_hours Bool,
    to_days Bool
) ENGINE = Null;

CREATE MATERIALIZED VIEW IF NOT EXISTS fill_ingest_numbers TO ingest_numbers AS
SELECT org, device, life, key_id, minute, value, bitOr(rank, toUInt128(reinterpretAsUInt64(value))) AS ranked_last,
    batch, to_minutes, to_hours, to_days
FROM (
    SELECT *, toStartOfMinute(ts) AS minute,
        bitShiftLeft(toUInt128(toUnixTimestamp64Milli(ts) % 86400000 * 4294967296 + bitNot(revision)), 64) AS rank
    FROM ingest WHERE to_minutes OR to_hours OR to_days
) ARRAY JOIN number_ids AS key_id, number_values AS value;

-- In each rollup, `batch` is the newest batch folded in, which tells a repair what is there.
-- Buckets that still fill are merged again and again, so they get the cheap codec until they have settled.
CREATE TABLE IF NOT EXISTS minutes (
    org String,
    device String,
    life UInt32,
    key_id UInt32,
    ts DateTime('UTC') CODEC(Delta, Default),
    total SimpleAggregateFunction(sum, Float64),
    points SimpleAggregateFunction(sum, UInt64),
    low SimpleAggregateFunction(min, Float64),
    high SimpleAggregateFunction(max, Float64),
    ranked_last SimpleAggregateFunction(max, UInt128),
    batch SimpleAggregateFunction(max, UInt64)
) ENGINE = AggregatingMergeTree
PARTITION BY toDate(ts)
ORDER BY (org, device, life, key_id, ts)
TTL toDate(ts) + INTERVAL 33 DAY, toDate(ts) + INTERVAL 2 DAY RECOMPRESS CODEC(ZSTD(1))
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 60,
    materialize_ttl_recalculate_only = 1;

CREATE MATERIALIZED VIEW IF NOT EXISTS fill_minutes TO minutes AS
SELECT org, device, life, key_id, minute AS ts,
    value AS total, 1 AS points, value AS low, value AS high, ranked_last, batch
FROM ingest_numbers WHERE to_minutes;

-- By the quarter, since a read pays for each part, and a year of hours is the longest that is common.
CREATE TABLE IF NOT EXISTS hours (
    org String,
    device String,
    life UInt32,
    key_id UInt32,
    ts DateTime('UTC') CODEC(Delta, Default),
    total SimpleAggregateFunction(sum, Float64),
    points SimpleAggregateFunction(sum, UInt64),
    low SimpleAggregateFunction(min, Float64),
    high SimpleAggregateFunction(max, Float64),
    ranked_last SimpleAggregateFunction(max, UInt128),
    batch SimpleAggregateFunction(max, UInt64)
) ENGINE = AggregatingMergeTree
PARTITION BY toStartOfQuarter(ts)
ORDER BY (org, device, life, key_id, ts)
TTL toDate(ts) + INTERVAL 2 DAY RECOMPRESS CODEC(ZSTD(1))
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 60, index_granularity = 2048,
    materialize_ttl_recalculate_only = 1;

CREATE MATERIALIZED VIEW IF NOT EXISTS fill_hours TO hours AS
SELECT org, device, life, key_id, toStartOfHour(minute) AS ts,
    value AS total, 1 AS points, value AS low, value AS high, ranked_last, batch
FROM ingest_numbers WHERE to_hours;

CREATE TABLE IF NOT EXISTS days (
    org String,
    device String,
    life UInt32,
    key_id UInt32,
    ts DateTime('UTC') CODEC(Delta, Default),
    total SimpleAggregateFunction(sum, Float64),
    points SimpleAggregateFunction(sum, UInt64),
    low SimpleAggregateFunction(min, Float64),
    high SimpleAggregateFunction(max, Float64),
    ranked_last SimpleAggregateFunction(max, UInt128),
    batch SimpleAggregateFunction(max, UInt64)
) ENGINE = AggregatingMergeTree
PARTITION BY toYear(ts)
ORDER BY (org, device, life, key_id, ts)
TTL toDate(ts) + INTERVAL 2 DAY RECOMPRESS CODEC(ZSTD(1))
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 60,
    materialize_ttl_recalculate_only = 1;

CREATE MATERIALIZED VIEW IF NOT EXISTS fill_days TO days AS
SELECT org, device, life, key_id, toStartOfDay(minute) AS ts,
    value AS total, 1 AS points, value AS low, value AS high, ranked_last, batch
FROM ingest_numbers WHERE to_days;
