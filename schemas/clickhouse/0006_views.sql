-- What analysts read. No view shows a deleted device, or a row past its plan that still waits for its TTL.

CREATE VIEW IF NOT EXISTS kept_raw AS
WITH (SELECT lookup FROM retentions) AS plans
SELECT * FROM raw
WHERE (org, device, life) NOT IN (SELECT * FROM ended_lives)
    AND toUnixTimestamp(now()) - toUnixTimestamp(ts) < 86400 * least(90, transform(org, plans.1, plans.2, 0));

CREATE VIEW IF NOT EXISTS messages AS
WITH (SELECT lookup FROM key_names) AS names
SELECT org, device, ts,
    mapFromArrays(
        arrayMap(id -> transform(sipHash64(org, id), names.1, names.2, ''), number_ids), number_values
    ) AS numbers,
    mapFromArrays(CAST(other_keys, 'Array(String)'), other_values) AS others,
    fingerprint
FROM kept_raw;

CREATE VIEW IF NOT EXISTS readings AS
WITH (SELECT lookup FROM key_names) AS names
SELECT org, device, transform(sipHash64(org, key_id), names.1, names.2, '') AS key, ts, value
FROM kept_raw ARRAY JOIN number_ids AS key_id, number_values AS value;

CREATE VIEW IF NOT EXISTS rollup_1m AS
WITH (SELECT lookup FROM key_names) AS names, (SELECT lookup FROM retentions) AS plans
SELECT org, device, transform(sipHash64(org, key_id), names.1, names.2, '') AS key, ts,
    sum(total) AS sum, sum(points) AS count, min(low) AS min, max(high) AS max,
    reinterpretAsFloat64(toUInt64(max(ranked_last))) AS last, sum / count AS avg
FROM minutes
WHERE (org, device, life) NOT IN (SELECT * FROM ended_lives)
    AND toUnixTimestamp(now()) - toUnixTimestamp(ts) < 86400 * least(31, transform(org, plans.1, plans.2, 0))
GROUP BY org, device, key_id, ts;

CREATE VIEW IF NOT EXISTS rollup_1h AS
WITH (SELECT lookup FROM key_names) AS names, (SELECT lookup FROM retentions) AS plans
SELECT org, device, transform(sipHash64(org, key_id), names.1, names.2, '') AS key, ts,
    sum(total) AS sum, sum(points) AS count, min(low) AS min, max(high) AS max,
    reinterpretAsFloat64(toUInt64(max(ranked_last))) AS last, sum / count AS avg
FROM hours
WHERE (org, device, life) NOT IN (SELECT * FROM ended_lives)
    AND toUnixTimestamp(now()) - toUnixTimestamp(ts) < 86400 * transform(org, plans.1, plans.2, 0)
GROUP BY org, device, key_id, ts;

CREATE VIEW IF NOT EXISTS rollup_1d AS
WITH (SELECT lookup FROM key_names) AS names, (SELECT lookup FROM retentions) AS plans
SELECT org, device, transform(sipHash64(org, key_id), names.1, names.2, '') AS key, ts,
    sum(total) AS sum, sum(points) AS count, min(low) AS min, max(high) AS max,
    reinterpretAsFloat64(toUInt64(max(ranked_last))) AS last, sum / count AS avg
FROM days
WHERE (org, device, life) NOT IN (SELECT * FROM ended_lives)
    AND toUnixTimestamp(now()) - toUnixTimestamp(ts) < 86400 * transform(org, plans.1, plans.2, 0)
GROUP BY org, device, key_id, ts;

CREATE VIEW IF NOT EXISTS latest AS
WITH (SELECT lookup FROM key_names) AS names
SELECT org, device, transform(sipHash64(org, key_id), names.1, names.2, '') AS key,
    fromUnixTimestamp64Milli(toInt64(bitShiftRight(rank, 21)), 'UTC') AS ts,
    if(text = '', value, NULL) AS number, if(text = '', toString(value), text) AS json
FROM latest_values FINAL
WHERE (org, device, life) NOT IN (SELECT * FROM ended_lives);

CREATE VIEW IF NOT EXISTS attributes AS
WITH (SELECT lookup FROM key_names) AS names
SELECT org, device, transform(sipHash64(org, key_id), names.1, names.2, '') AS key, ts,
    if(text = '', value, NULL) AS number, if(text = '', toString(value), text) AS json
FROM attribute_values FINAL
WHERE (org, device, life) NOT IN (SELECT * FROM ended_lives);

CREATE VIEW IF NOT EXISTS devices AS
SELECT org, device, nullIf(profiles.profile, '') AS profile, last_seen, online_until > now64(3) AS online
FROM sightings FINAL
LEFT JOIN (
    SELECT org, name AS device, argMax(body, sequence) AS profile
    FROM facts WHERE kind = 'profile' GROUP BY org, name
) AS profiles USING (org, device)
WHERE (org, device, life) NOT IN (SELECT * FROM ended_lives);

CREATE VIEW IF NOT EXISTS usage AS
SELECT org, day, sum(message_count) AS messages, sum(point_count) AS data_points
FROM usage_counts GROUP BY org, day;

CREATE VIEW IF NOT EXISTS dead_letters AS
SELECT org, device, arrived_at, reason, detail, partition, offset, records, letter_offset
FROM letters FINAL
WHERE reason != '' AND written_at > now() - INTERVAL 14 DAY
    AND (org, device, life) NOT IN (SELECT * FROM ended_lives);
