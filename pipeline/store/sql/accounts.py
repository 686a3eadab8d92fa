"""Usage, dead letters, receipts and checkpoints. In the head, each is a row with a note in JSON.

The `new_` functions give those rows in the columns of their table, for reads and for compaction.
"""

from pipeline.store.sql.state import DEVICE, NEW


def usage(where: str = "1", in_head: str = "1") -> str:
    """In the columns of `usage_counts`. A stored total says which segments it has, so none counts twice."""
    totals = ", ".join(
        f"argMaxIf(counts.{name}, counts.segment, stored) + arraySum("
        f"(amount, at) -> if(at > maxed, amount, 0), groupArrayIf(counts.{name}, NOT stored), new) AS {name}"
        for name in ("messages", "data_points")
    )
    return f"""
        SELECT org, day, segment, messages, data_points FROM (
            SELECT org, day, max(counts.segment) AS segment, maxIf(counts.segment, stored) AS maxed,
                groupArrayIf(counts.segment, NOT stored) AS new, {totals}
            FROM (
                SELECT org, toDate(arrived_at) AS day, segment, sum(JSONExtractUInt(note,
                    'messages')) AS messages,
                    sum(JSONExtractUInt(note, 'data_points')) AS data_points, false AS stored
                FROM head WHERE kind = 'usage' AND {NEW} AND {where} AND {in_head} GROUP BY org, day, segment
                UNION ALL
                SELECT *, true FROM usage_counts WHERE {where}
            ) AS counts GROUP BY org, day
        )
    """


def new_dead_letters(where: str) -> str:
    return f"""
        SELECT {DEVICE}, arrived_at, toUInt16(JSONExtractUInt(note, 'partition')) AS partition,
            JSONExtractInt(note, 'offset') AS offset, toLowCardinality(JSONExtractString(note,
            'reason')) AS reason,
            JSONExtractString(note, 'detail') AS detail, JSONExtract(note, 'records',
            'Array(UInt16)') AS records,
            JSONExtractInt(note, 'letter_offset') AS letter_offset, ts AS written_at, batch
        FROM head WHERE kind = 'dead_letter' AND {NEW} AND {where}
    """


def dead_letters() -> str:
    """Each message's newest row, in the columns of `dead_letter_index`."""
    position = "arrived_at, partition, offset"
    return f"""
        SELECT * FROM ({new_dead_letters("1")} ORDER BY batch DESC LIMIT 1 BY {position})
        UNION ALL
        SELECT * FROM dead_letter_index FINAL
        WHERE ({position}) NOT IN (SELECT {position} FROM ({new_dead_letters("1")}))
    """


def new_receipts(where: str) -> str:
    return f"""
        SELECT JSONExtractUInt(note, 'receipt') AS receipt, batch, partition, note,
            toDateTime(ts) AS written_at
        FROM head WHERE kind = 'receipt' AND {NEW} AND {where}
    """


def receipts(where: str) -> str:
    """Each batch's row once. `where` names `receipt`."""
    return f"""
        SELECT * FROM ({new_receipts(where)} UNION ALL SELECT * FROM receipts WHERE {where})
        LIMIT 1 BY receipt, batch, partition
    """


def new_checkpoints(where: str) -> str:
    return _newest(f"SELECT partition, batch, note FROM head WHERE kind = 'checkpoint' AND {NEW} AND {where}")


def checkpoints() -> str:
    """`partition`, `batch` and `note`."""
    return _newest(f"{new_checkpoints('1')} UNION ALL SELECT * FROM checkpoints")


def _newest(checkpoints: str) -> str:
    return f"""
        SELECT partition, max(each.batch) AS batch, argMax(each.note, each.batch) AS note
        FROM ({checkpoints}) AS each GROUP BY partition
    """
