"""Times as people type them."""

from typing import Annotated

from typer import Option

from pipeline.clock import duration_ms, epoch_ms
from pipeline.errors import Refused

_FORMS = "ISO 8601, epoch milliseconds, now, or a time ago such as -6h"

From = Annotated[str | None, Option("--from", metavar="TIME", help=f"The start, included: {_FORMS}.")]
To = Annotated[str | None, Option("--to", metavar="TIME", help="The end, excluded.")]


def api_time(text: str | None, now_ms: int) -> str | None:
    """As the API takes it."""
    if text is None:
        return None
    try:
        if text == "now" or text.startswith("-"):
            return str(now_ms - (0 if text == "now" else duration_ms(text[1:])))
        epoch_ms(text)
    except ValueError:
        raise Refused(f"{text!r} is not a time: give {_FORMS}") from None
    return text
