"""What organisations share in one API process, and how much of each there is."""

from pipeline.api.shares import Shares

MAX_REQUESTS = 16
MAX_EXPORTS = 8
MAX_COMMIT_WAITERS = 4_000
MAX_BODY_BYTES = 128 << 20
MAX_UNSENT_BYTES = 256 << 20

_MAX_WAITING = 1_000


class Resources:
    """The live streams and the flow routes keep their own `Shares`."""

    def __init__(self) -> None:
        self.reads = Shares("running reads", MAX_REQUESTS, _MAX_WAITING)
        """Requests that need the `read` scope. Each may use a thread and a connection to ClickHouse."""
        self.changes = Shares("running changes", MAX_REQUESTS, _MAX_WAITING)
        """Those that need more. They are apart, so that a read key cannot delay its own revocation."""
        self.large_reads = Shares("large reads", 2, _MAX_WAITING)
        """Making one takes several times the memory of its answer."""
        self.exports = Shares("exports", MAX_EXPORTS)
        """Each holds a query and a batch of rows for as long as its reader takes."""
        self.body_bytes = Shares("bytes of request bodies", MAX_BODY_BYTES)
        """Held until the answer, so this also bounds the messages that wait for Kafka."""
        self.parsing = Shares("turns to parse a large message", 1, _MAX_WAITING)
        self.commit_waiters = Shares("requests that wait for a commit", MAX_COMMIT_WAITERS)
        self.unsent_bytes = Shares("bytes of unread answers", MAX_UNSENT_BYTES)
