-- In `latest_values` and `attribute_values`, `text` is the JSON text of a value that is no number, or empty.
CREATE TABLE IF NOT EXISTS latest_values (
    org String,
    device String,
    life UInt32,
    key_id UInt32,
    rank UInt64 COMMENT 'The timestamp, shifted left by 21 bits, then the earlier arrival',
    value Float64,
    text String,
    partition UInt16,
    batch UInt64,
    INDEX by_batch batch TYPE minmax
) ENGINE = ReplacingMergeTree(rank)
ORDER BY (org, device, life, key_id)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 60, index_granularity = 2048,
    default_compression_codec = 'LZ4';

CREATE MATERIALIZED VIEW IF NOT EXISTS fill_latest_values TO latest_values AS
SELECT org, device, life, key_id, rank, value, text, partition, batch
FROM (
    SELECT *, toUInt64(toUnixTimestamp64Milli(ts) * 2097152 + 2097151 - least(revision, 2097151)) AS rank
    FROM ingest WHERE moves_latest
) ARRAY JOIN
    arrayConcat(number_ids, other_ids) AS key_id,
    arrayResize(number_values, length(number_ids) + length(other_ids)) AS value,
    arrayResize(other_values, -toInt64(length(number_ids) + length(other_ids))) AS text;

CREATE TABLE IF NOT EXISTS attribute_values (
    org String,
    device String,
    life UInt32,
    key_id UInt32,
    rank UInt256 COMMENT 'The arrival, then the batch, then the place in it',
    ts DateTime64(3, 'UTC'),
    value Float64,
    text String
) ENGINE = ReplacingMergeTree(rank)
ORDER BY (org, device, life, key_id)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 60, index_granularity = 1024,
    default_compression_codec = 'LZ4';

CREATE MATERIALIZED VIEW IF NOT EXISTS fill_attribute_values TO attribute_values AS
SELECT org, device, life, key_id, ts, value, text,
    bitShiftLeft(toUInt256(toUnixTimestamp64Milli(arrived_at)), 128)
        + bitShiftLeft(toUInt256(batch), 64) + revision AS rank
FROM (SELECT * FROM ingest WHERE kind = 'attributes') ARRAY JOIN
    arrayConcat(number_ids, other_ids) AS key_id,
    arrayResize(number_values, length(number_ids) + length(other_ids)) AS value,
    arrayResize(other_values, -toInt64(length(number_ids) + length(other_ids))) AS text;

CREATE TABLE IF NOT EXISTS sightings (
    org String,
    device String,
    life UInt32,
    last_seen DateTime64(3, 'UTC'),
    online_until DateTime64(3, 'UTC')
) ENGINE = ReplacingMergeTree(last_seen)
ORDER BY (org, device, life)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 60, index_granularity = 1024,
    default_compression_codec = 'LZ4';

CREATE MATERIALIZED VIEW IF NOT EXISTS fill_sightings TO sightings AS
SELECT org, device, life, arrived_at AS last_seen, ts AS online_until FROM ingest WHERE kind = 'seen';
