"""Tidemark: a telemetry store for high-volume device fleets."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipeline.ingest.producer import Producer

__all__ = ["Producer"]


def __getattr__(name: str) -> Any:
    # On first use, so that the command line starts without loading Kafka's and Arrow's libraries.
    if name in __all__:
        return getattr(import_module("pipeline.ingest.producer"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
