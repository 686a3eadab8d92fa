import pytest

from pipeline.api.errors import error_response
from pipeline.errors import Denied
from pipeline.settings import Settings
from pipeline.store.clickhouse import Store


def test_a_refusal_of_the_servers_own_password_is_not_blamed_on_the_caller(clickhouse_server):
    store = Store(Settings(clickhouse=clickhouse_server.url.replace("@", "x@")))
    with pytest.raises(Denied) as denial:
        store.rows("SELECT 1")
    answer = error_response(denial.value)
    assert (answer.status_code, "Retry-After" in answer.headers) == (503, True)
