-- What the control log has decided: organisations, key ids, flows, profiles, deletions and owners.
-- One table, so that all the facts of one event are stored together or not at all.
CREATE TABLE IF NOT EXISTS facts (
    kind LowCardinality(String),
    org LowCardinality(String),
    name String,
    number UInt64,
    body String,
    sequence UInt64 COMMENT 'The place of its event in the control log',
    at DateTime64(3, 'UTC')
) ENGINE = ReplacingMergeTree(sequence)
ORDER BY (kind, org, name, number)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, index_granularity = 1024;

CREATE VIEW IF NOT EXISTS keys AS
SELECT org, name AS key, toUInt32(number) AS id FROM facts FINAL WHERE kind = 'key';

-- Other views look names and limits up in these one-row views with `transform`, which unlike a join
-- leaves filters free to reach the index.
CREATE VIEW IF NOT EXISTS key_names AS
SELECT (groupArray(sipHash64(toString(org), id)), groupArray(key)) AS lookup FROM keys;

CREATE VIEW IF NOT EXISTS retentions AS
SELECT (
    groupArray(toString(org)),
    groupArray(ifNull(JSONExtract(body, 'retention_days', 'Nullable(Int64)'), 100000))
) AS lookup
FROM facts FINAL WHERE kind = 'org';

-- A device's life is the number of times that it has been deleted. Rows of an ended life are never shown.
CREATE VIEW IF NOT EXISTS ended_lives AS
SELECT org, name AS device, toUInt32(number) AS life FROM facts WHERE kind = 'deletion';

-- API keys and device tokens. They need no order, so they stay out of the control log.
CREATE TABLE IF NOT EXISTS credentials (
    digest String COMMENT 'The SHA-256 of the secret, in hexadecimal',
    id String,
    org LowCardinality(String),
    scope LowCardinality(String),
    device String,
    life UInt32,
    created_at DateTime64(3, 'UTC'),
    revoked UInt8
) ENGINE = ReplacingMergeTree(revoked)
ORDER BY digest
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, index_granularity = 1024;
