"""The gateway's entrance: a JSON payload goes in, and one message reaches Kafka, or nothing does."""

from typing import Literal

from pipeline.control.events import Org
from pipeline.control.log import ControlLog
from pipeline.gateway.outbox import Outbox
from pipeline.gateway.payloads import attribute_records, telemetry_records
from pipeline.gateway.quotas import Quotas
from pipeline.messages.avro.wire import RECEIPT_KEY
from pipeline.settings import Settings
from pipeline.store.clickhouse import Store

Kind = Literal["telemetry", "attributes"]

_PARSERS = {"telemetry": telemetry_records, "attributes": attribute_records}


class Sender:
    """Make it, and use it, on one event loop."""

    def __init__(self, settings: Settings, store: Store, control: ControlLog) -> None:
        self._outbox, self._quotas = Outbox(settings, control), Quotas(store)

    async def send(
        self,
        org: Org,
        device: str,
        kind: Kind,
        payload: bytes,
        *,
        receipt: str = "",
        cast_texts: bool = False,
    ) -> int:
        """Returns the number of records once Kafka has them.

        After `BadPayload` or `QuotaExceeded` nothing was sent. After `Unavailable`, Kafka may have it.
        """
        records = _PARSERS[kind](payload, cast_texts=cast_texts)
        count, metadata = len(records), {RECEIPT_KEY: receipt} if receipt else {}
        message = {"org": org.id, "device": device, "kind": kind, "records": records, "metadata": metadata}
        tally = await self._quotas.take(org)
        try:
            sent = self._outbox.send(message, len(payload))
            del records, message  # They take several times the payload's memory, and Kafka may be slow.
            await sent
        except Exception:
            tally.messages -= 1
            raise
        return count
