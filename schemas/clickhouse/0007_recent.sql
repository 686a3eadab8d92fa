-- The state manager's table, and the progress of deletions.

-- maxData and forgetTime, as the worker that started last has them.
CREATE TABLE IF NOT EXISTS window_limits (
    only UInt8,
    max_data UInt32,
    forget_seconds Int64,
    set_at DateTime64(6, 'UTC') DEFAULT now64(6)
) ENGINE = ReplacingMergeTree(set_at)
ORDER BY only
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 60;

CREATE TABLE IF NOT EXISTS window_checks (
    only UInt8,
    open_segment SimpleAggregateFunction(max, UInt32) COMMENT 'Where new records go',
    checked_ms SimpleAggregateFunction(max, Int64) COMMENT 'When series were last checked against maxData'
) ENGINE = AggregatingMergeTree
ORDER BY only
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 60;

-- One row a record, which costs far less to write than one an event. A trim copies the events that are
-- still wanted to a new segment and drops the older ones, so reads use FINAL to see each record once.
CREATE TABLE IF NOT EXISTS recent_records (
    segment UInt32,
    org String,
    device String,
    life UInt32,
    ts DateTime64(3, 'UTC'),
    revision UInt32,
    key_ids Array(UInt32) COMMENT 'Those of the numbers, then those of the texts',
    numbers Array(Float64),
    texts Array(String) COMMENT 'JSON text'
) ENGINE = ReplacingMergeTree
PARTITION BY segment
ORDER BY (org, device, life, ts, revision)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 60, index_granularity = 1024,
    default_compression_codec = 'LZ4';

CREATE MATERIALIZED VIEW IF NOT EXISTS fill_recent_records TO recent_records AS
SELECT assumeNotNull((SELECT max(open_segment) FROM window_checks)) AS segment, org, device, life, ts, revision,
    arrayConcat(number_ids, other_ids) AS key_ids, number_values AS numbers, other_values AS texts
FROM ingest WHERE is_recent;

-- `text` is empty for a number. Unlike a window function, GROUP BY leaves filters free to reach the index.
CREATE VIEW IF NOT EXISTS kept_events AS
WITH (SELECT argMax((max_data, forget_seconds), set_at) FROM window_limits) AS limits
SELECT org, device, life, key_id, event.1 AS ts, event.2 AS revision, event.3 AS value, event.4 AS text
FROM (
    SELECT org, device, life, key_id,
        arraySlice(arraySort(groupArray((ts, revision, value, text))), -toInt64(least(count(), limits.1))) AS events
    FROM recent_records FINAL ARRAY JOIN
        key_ids AS key_id,
        arrayResize(numbers, length(key_ids)) AS value,
        arrayResize(texts, -toInt64(length(key_ids))) AS text
    WHERE toUnixTimestamp64Milli(ts) >= toUnixTimestamp64Milli(now64(3)) - 1000 * limits.2
        AND (org, device, life) NOT IN (SELECT * FROM ended_lives)
    GROUP BY org, device, life, key_id
) ARRAY JOIN events AS event;

CREATE VIEW IF NOT EXISTS recent AS
WITH (SELECT lookup FROM key_names) AS names
SELECT org, device, transform(sipHash64(org, key_id), names.1, names.2, '') AS key, ts,
    if(text = '', value, NULL) AS number, if(text = '', toString(value), text) AS json
FROM kept_events;

-- A purge is one pass over the tables, for all the deletions that waited when it began.
CREATE TABLE IF NOT EXISTS purges (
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
