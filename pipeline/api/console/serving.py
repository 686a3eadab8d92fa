"""Serves the console's files, which hold no data and need no key."""

from pathlib import Path

from fastapi import APIRouter, Response

from pipeline.errors import NotFound

router = APIRouter(include_in_schema=False)

_STATIC = Path(__file__).with_name("static")
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_POLICY = [
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    *(f"{directive} 'none'" for directive in ("base-uri", "form-action", "frame-ancestors", "trusted-types")),
    "require-trusted-types-for 'script'",  # With no trusted types, nothing can turn text into markup.
]
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",  # Modules from two releases must not meet.
}
_FILES = {
    file.relative_to(_STATIC).as_posix(): file for file in _STATIC.rglob("*") if file.suffix in _MEDIA_TYPES
}


@router.api_route("/", methods=["GET", "HEAD"])
def console() -> Response:
    return console_file("index.html")


@router.get("/console/{name:path}")
def console_file(name: str) -> Response:
    if not (file := _FILES.get(name)):
        raise NotFound("the console has no such file")
    return Response(file.read_bytes(), headers=_HEADERS, media_type=_MEDIA_TYPES[file.suffix])
