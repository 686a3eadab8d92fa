"""`tidemark status`."""

from typing import Any

from rich.filesize import decimal
from typer import Exit

from pipeline.cli.options import AsJson
from pipeline.cli.output import count, print_json, print_table, shown_time


def status(as_json: AsJson = False) -> None:
    """Show the engines, workers, lag, and what each level holds. Exits with 1 if an engine is away."""
    from pipeline.cli.client import Api

    found = Api().get("/status")
    (print_json if as_json else _print)(found)
    if not found["kafka"] == found["clickhouse"] == "ready":
        raise Exit(1)


def _print(found: dict[str, Any]) -> None:
    lag = "unknown" if found["lag"] is None else f"{found['lag']:,} message(s)"
    print(f"Kafka       {found['kafka']}\nClickHouse  {found['clickhouse']}\nLag         {lag}\n")
    workers = [
        (each["address"], ",".join(map(str, each["partitions"])), each["lag"], each["state"])
        for each in found["workers"]
    ]
    if workers:
        print_table(["worker", "partitions", "lag", "state"], workers)
    else:
        print("No worker has taken a partition yet.")
    levels = [
        (each["level"], count(each["rows"]), decimal(each["bytes"]), shown_time(each["oldest"]))
        for each in found["levels"]
    ]
    if levels:
        print()
        print_table(["level", "rows", "on disk", "oldest"], levels)
