"""What became of the messages that carried a receipt number under `wire.RECEIPT_KEY`."""

import secrets

import msgspec

from pipeline.store.clickhouse import Store
from pipeline.store.sql import accounts
from pipeline.store.sql.state import WITH


class Receipt(msgspec.Struct):
    messages: int = 0
    """Messages whose fate is settled, whatever it was."""
    stored_records: int = 0
    stored_points: int = 0
    duplicates: int = 0
    """Records."""
    skipped: int = 0
    """Values that were null, or past the key cap."""
    refused: int = 0
    """Records that are in dead letters."""


def new_receipt() -> str:
    return str(10**17 + secrets.randbelow(9 * 10**17))


def read_receipts(store: Store, receipts: list[str]) -> dict[str, Receipt]:
    """Totals over committed batches. A receipt with none yet is left out."""
    totals = ", ".join(
        f"sum(JSONExtractUInt(note, '{name}')) AS {name}" for name in Receipt.__struct_fields__
    )
    rows = store.rows(
        f"""
        {WITH} SELECT receipt, {totals}
        FROM ({accounts.receipts("receipt IN {receipts:Array(UInt64)}")}) GROUP BY receipt
        """,
        {"receipts": list(map(int, receipts))},
    )
    return {str(row.pop("receipt")): Receipt(**row) for row in rows}


def read_receipt(store: Store, receipt: str) -> Receipt:
    return read_receipts(store, [receipt]).get(receipt, Receipt())
