"""`tidemark dead-letters`."""

import base64
import time
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option, Typer

from pipeline.cli.options import AsJson
from pipeline.cli.output import count, print_json, print_table, shown, shown_time
from pipeline.errors import NotFound
from pipeline.messages.limits import Reason
from pipeline.settings import Settings

if TYPE_CHECKING:
    from pipeline.store.clickhouse import Store

app = Typer(help="See what could not be stored and why, and replay it once the cause is mended.")

OfOrg = Annotated[str | None, Option("--org", help="One organisation.", show_default="all")]
OfReason = Annotated[Reason | None, Option("--reason", help="One reason.", show_default="all")]

_REPLAY_WAIT_SECONDS = 30
_SHOWN_BYTES = 400


@app.callback(invoke_without_command=True)
def summary(context: Context, org: OfOrg = None, as_json: AsJson = False) -> None:
    if context.invoked_subcommand:
        return
    from pipeline.store.dead_letters import Choice, count_by_reason

    counts = count_by_reason(_store(), Choice(org))
    if as_json:
        print_json([each._asdict() for each in counts])
    elif counts:
        rows = [(reason, count(letters), shown_time(newest_ms)) for reason, letters, newest_ms in counts]
        print_table(["reason", "letters", "newest"], rows)
    else:
        print("There are no dead letters.")


@app.command("list")
def list_letters(
    org: OfOrg = None,
    reason: OfReason = None,
    limit: Annotated[int, Option(min=1, max=1_000_000)] = 20,
    as_json: AsJson = False,
) -> None:
    """The newest letters."""
    from pipeline.store.dead_letters import Choice, entries

    found = entries(_store(), Choice(org, reason), limit, newest_first=True)
    if as_json:
        print_json([entry._asdict() for entry in found])
    else:
        rows = [(it.id, shown_time(it.arrived_ms), it.org, it.device, it.reason, it.detail) for it in found]
        print_table(["id", "arrived", "org", "device", "reason", "detail"], rows)


@app.command()
def show(letter: Annotated[int, Argument(metavar="ID", min=0, max=2**62)], as_json: AsJson = False) -> None:
    """One letter, with its message."""
    from pipeline.ingest.replay import bytes_of, readable
    from pipeline.store.dead_letters import Choice, entries

    found = list(bytes_of(Settings.load(), entries(_store(), Choice(id=letter), 1, newest_first=True)))
    if not found:
        raise NotFound(f"there is no dead letter {letter}")
    entry, value = found[0]
    fields: dict[str, Any] = entry._asdict() | {"message": readable(value)}
    if as_json:
        print_json(fields | {"base64": base64.b64encode(value).decode()})
        return
    fields |= {"arrived_ms": shown_time(entry.arrived_ms), "records": entry.records or "all"}
    if fields["message"] is None:
        fields["message"] = f"{len(value):,} bytes that start {value[:_SHOWN_BYTES]!r}"
    for name, field in fields.items():
        print(f"{name.removesuffix('_ms'):<10} {shown(field)}")


@app.command()
def replay(
    org: OfOrg = None,
    reason: OfReason = None,
    letter: Annotated[int | None, Option("--id", min=0, max=2**62, help="One letter.")] = None,
    limit: Annotated[int, Option(min=1, max=1_000_000, help="The most to take, oldest first.")] = 10_000,
    as_json: AsJson = False,
) -> None:
    """Send letters' refused records through the workers again."""
    from pipeline.ingest.replay import replay
    from pipeline.store.dead_letters import Choice, after_replay, entries

    store = _store()
    chosen = entries(store, Choice(org, reason, letter), limit)
    sent = replay(Settings.load(), chosen)
    deadline = time.monotonic() + _REPLAY_WAIT_SECONDS
    while (left := after_replay(store, sent))[0] and time.monotonic() < deadline:
        time.sleep(0.2)
    (waiting, refused), expired = left, len(chosen) - len(sent)
    mended = len(sent) - waiting - refused
    if as_json:
        print_json(
            {"sent": len(sent), "mended": mended, "refused": refused, "waiting": waiting, "expired": expired}
        )
        return
    print(f"Replayed {len(sent):,} letter(s): {mended:,} mended, {refused:,} refused again.")
    if waiting:
        print(f"{waiting:,} are in Kafka, and wait for a worker.")
    if expired:
        print(f"{expired:,} more could not be replayed, because Kafka no longer has them.")


def _store() -> "Store":
    from pipeline.store.clickhouse import Store

    return Store(Settings.load())
