"""`tidemark sql`."""

import shutil
import sys
from typing import Annotated, Any

from typer import Argument, Option

from pipeline.cli.options import AsJson
from pipeline.errors import Refused


def sql(
    query: Annotated[str, Argument(help="One statement, or - to read it from standard input.")],
    as_json: AsJson = False,
    output: Annotated[
        str, Option("--format", help="Any ClickHouse format, such as CSVWithNames.")
    ] = "PrettyCompact",
) -> None:
    """Run SQL on ClickHouse. Views: messages, readings, latest, rollup_1m, rollup_1h, rollup_1d and more."""
    from pipeline.settings import Settings
    from pipeline.store.clickhouse import QueryFailed, Store

    store = Store(Settings.load())
    settings: dict[str, Any] = {
        "default_format": "JSONEachRow" if as_json else output,
        "output_format_json_array_of_rows": as_json,
        "output_format_json_quote_64bit_integers": 0,
        "output_format_pretty_row_numbers": 0,
        "output_format_pretty_color": 0,
        "output_format_pretty_max_rows": 2**63,
        "output_format_pretty_single_large_number_tip_threshold": 0,
    }
    try:
        with store.stream(sys.stdin.read() if query == "-" else query, **settings) as answer:
            shutil.copyfileobj(answer, sys.stdout.buffer)
    except QueryFailed as failure:
        raise Refused(str(failure)) from None
