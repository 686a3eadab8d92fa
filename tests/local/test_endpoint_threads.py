"""The embedded engine shares its process, and so its file descriptors, with the HTTP endpoint."""

from concurrent.futures import ThreadPoolExecutor

from pipeline.settings import Settings
from pipeline.store.clickhouse import Store


def test_requests_side_by_side_leave_each_others_files_alone(clickhouse_server):
    store = Store(Settings(clickhouse=clickhouse_server.url_for("default"), clickhouse_timeout=30))
    store.execute("CREATE TABLE side_by_side (n UInt64) ENGINE = MergeTree PARTITION BY n % 4 ORDER BY n")

    def write_and_read(number):
        store.execute("INSERT INTO side_by_side SELECT number FROM numbers(10)")
        assert store.rows(f"SELECT {number} AS number") == [{"number": number}]

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(write_and_read, range(300)))
    assert store.rows("SELECT sum(n) AS total FROM side_by_side") == [{"total": 300 * 45}]
    store.execute("DROP TABLE side_by_side SYNC")
