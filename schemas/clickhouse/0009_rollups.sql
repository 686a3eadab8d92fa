-- A compaction passes whole hours and days of a series through these tables, and materialized views work
-- their rollups out. A bucket is always replaced and never added to, so doing it twice changes nothing.

-- All of a series' numbers in one hour, in order of time. A number that a correction has replaced is NaN.
CREATE TABLE IF NOT EXISTS series_hours (
    org String,
    device String,
    incarnation UInt32,
    key String,
    hour DateTime('UTC'),
    all_times Array(UInt32) COMMENT 'Milliseconds from the start of the hour',
    all_numbers Array(Float64),
    dense_times Array(UInt32) COMMENT 'Those of the records whose minutes are stored, in any order',
    dense_numbers Array(Float64),
    partial Tuple(
        total Float64, points UInt64, low Float64, high Float64, last Float64, last_ms UInt32, received UInt64
    ) COMMENT 'From partial_hours, or zeros',
    compaction UInt32,
    minute_days UInt16,
    hour_days UInt16
) ENGINE = Null;

CREATE MATERIALIZED VIEW IF NOT EXISTS fill_minute_rollups TO minute_rollups AS
SELECT org, device, incarnation, key, hour + 60 * intDiv(time, 60000) AS ts,
    sumIf(number, counts) AS total, countIf(counts) AS points,
    minIf(number, counts) AS low, maxIf(number, counts) AS high,
    argMaxIf(number, time, counts) AS last, maxIf(time % 60000, counts) AS last_ms,
    compaction, minute_days AS kept_days
FROM (
    SELECT org, device, incarnation, key, hour, compaction, minute_days, time, number, NOT isNaN(number) AS counts
    FROM series_hours ARRAY JOIN dense_times AS time, dense_numbers AS number
    WHERE hour + toIntervalDay(minute_days + 1) > now()
)
GROUP BY org, device, incarnation, key, ts, compaction, minute_days;

-- A counter's zeros after a positive reading are glitches. A reading below 0.9 of the one before is a reset.
CREATE MATERIALIZED VIEW IF NOT EXISTS fill_hour_rollups TO hour_rollups AS
WITH
    arrayFilter(number -> NOT isNaN(number), all_numbers) AS numbers,
    arrayFilter((time, number) -> NOT isNaN(number), all_times, all_numbers) AS times,
    partial.points = 0 AS complete,
    arrayFirstIndex(number -> number != 0, numbers) AS first_nonzero,
    arrayLastIndex(number -> number != 0, numbers) AS last_nonzero,
    arrayFilter(
        (number, nonzero) -> number != 0 OR nonzero < 0, numbers, arrayFill(number -> number != 0, numbers)
    ) AS counter,
    numbers[-1] = 0 AND numbers[last_nonzero] > 0 AS ends_in_glitch,
    NOT complete AND (empty(numbers) OR partial.last_ms > times[-1]) AS partial_is_last
SELECT org, device, incarnation, key, hour AS ts,
    arraySum(numbers) + partial.total AS total,
    length(numbers) + partial.points AS points,
    multiIf(complete, arrayMin(numbers), empty(numbers), partial.low, least(arrayMin(numbers), partial.low)) AS low,
    multiIf(complete, arrayMax(numbers), empty(numbers), partial.high, greatest(arrayMax(numbers), partial.high))
        AS high,
    if(partial_is_last, partial.last, numbers[-1]) AS last,
    if(partial_is_last, partial.last_ms, times[-1]) AS last_ms,
    if(complete, numbers[1], nan) AS first,
    times[1] AS first_ms,
    if(complete, arrayDotProduct(arrayPopBack(numbers), arrayPopFront(arrayDifference(times))), nan) AS integral,
    if(complete, arraySum(
        (before, number) -> if(number < 0.9 * before, number, number - before),
        arrayPopBack(counter), arrayPopFront(counter)
    ), nan) AS increase,
    if(first_nonzero > 1, numbers[first_nonzero], 0) AS counter_first,
    if(first_nonzero > 1, times[first_nonzero], 0) AS counter_first_ms,
    if(ends_in_glitch, numbers[last_nonzero], 0) AS counter_last,
    if(ends_in_glitch, times[last_nonzero], 0) AS counter_last_ms,
    length(all_numbers) + partial.received AS received,
    compaction, hour_days AS kept_days
FROM series_hours;

-- All of a series' hours in one day that have numbers.
CREATE TABLE IF NOT EXISTS series_days (
    org String,
    device String,
    incarnation UInt32,
    key String,
    day DateTime('UTC'),
    totals Array(Float64),
    counts Array(UInt64),
    lows Array(Float64),
    highs Array(Float64),
    lasts Array(Float64),
    last_times Array(UInt32) COMMENT 'Milliseconds from the start of the day',
    compaction UInt32,
    kept_days UInt16
) ENGINE = Null;

CREATE MATERIALIZED VIEW IF NOT EXISTS fill_day_rollups TO day_rollups AS
SELECT org, device, incarnation, key, day AS ts, arraySum(totals) AS total, arraySum(counts) AS points,
    arrayMin(lows) AS low, arrayMax(highs) AS high, lasts[indexOf(last_times, last_ms)] AS last,
    arrayMax(last_times) AS last_ms, compaction, kept_days
FROM series_days;
