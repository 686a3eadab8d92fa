from contextlib import ExitStack, closing

import pytest

from tests.live.streams import Stream


@pytest.fixture
def watch(stack, api):
    with ExitStack() as streams:

        def opened(api_key=stack.variables["api_key"], **query):
            return streams.enter_context(closing(Stream(stack.server.url, api_key, **query)))

        yield opened
