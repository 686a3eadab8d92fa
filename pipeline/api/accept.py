"""Choose a media type by a request's Accept header."""

from contextlib import suppress

import mimeparse
from fastapi import Request


def preferred(request: Request, offered: list[str]) -> str:
    """The first that is offered is the default, and wins a tie. Any other must be asked for by name."""
    ranges = []
    for each in request.headers.get("accept", "").lower().split(","):
        with suppress(ValueError):  # One malformed range does not spoil the others.
            if "*" not in mimeparse.parse_media_range(each)[:2]:
                ranges.append(each)
    return mimeparse.best_match(offered[::-1], ",".join(ranges)) or offered[0]
