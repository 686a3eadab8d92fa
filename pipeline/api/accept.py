"""Choose a media type by a request's Accept header."""

from contextlib import suppress

import mimeparse
from fastapi import Request


def preferred(request: Request, offered: list[str]) -> str:
    """The first that is offered wins a tie, and stands in when the header accepts none of them."""
    ranges = []
    for each in request.headers.get("accept", "").lower().split(","):
        with suppress(ValueError):  # One malformed range does not spoil the others.
            mimeparse.parse_media_range(each)
            ranges.append(each)
    return mimeparse.best_match(offered[::-1], ",".join(ranges)) or offered[0]
