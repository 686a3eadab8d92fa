"""Refuse what a route would ignore: `DELETE DEV?key=a` must not delete the whole device.

The OpenAPI document says which parameters a route takes, so a new route needs nothing of its own.
"""

from collections import Counter
from typing import Any

from fastapi import Request

from pipeline.errors import Refused

_SHOWN_CHARACTERS = 60


async def refuse_unknown_parameters(request: Request) -> None:
    # Other people's firmware calls the token paths, and may add parameters of its own.
    if not request.scope["query_string"] or "token" in request.path_params:
        return
    known = _query_parameters(request)
    for name, times in Counter(name for name, _ in request.query_params.multi_items()).items():
        if name not in known:
            takes = ", ".join(f"`{each}`" for each in known) or "none"
            raise Refused(
                f"`{name[:_SHOWN_CHARACTERS]}` is not a parameter of this call, which takes {takes}"
            )
        if times > 1 and known[name].get("type") != "array":
            raise Refused(f"`{name}` is given {times} times, and takes only one value")


def _query_parameters(request: Request) -> dict[str, dict[str, Any]]:
    """The schema of each, by name."""
    method = "get" if request.method == "HEAD" else request.method.lower()
    operation = (
        request.app.state.document["paths"].get(request.scope["route"].path_format, {}).get(method, {})
    )
    return {each["name"]: each["schema"] for each in operation.get("parameters", ()) if each["in"] == "query"}
