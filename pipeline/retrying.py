"""Wait out a short outage."""

from collections.abc import Callable
from typing import TypeVar

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_exponential

from pipeline.errors import Unavailable

T = TypeVar("T")


def patiently(attempt: Callable[[], T], seconds: float) -> T:
    """For calls that are safe to repeat."""
    retrying = Retrying(
        retry=retry_if_exception_type(Unavailable),
        wait=wait_exponential(0.05, max=1),
        stop=stop_after_delay(seconds),
        reraise=True,
    )
    return retrying(attempt)
