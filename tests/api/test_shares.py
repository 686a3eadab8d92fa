"""How an API process divides what organisations share. No server is needed."""

import asyncio
import threading

import pytest

from pipeline.api.shares import Shares
from pipeline.errors import Unavailable


def fill(shares: Shares, org: str) -> int:
    taken = 0
    while shares.has_room(org):
        shares.take(org)
        taken += 1
    return taken


def test_each_organisation_gets_half_of_what_is_left():
    shares = Shares("exports", 8)
    assert [fill(shares, org) for org in "abcde"] == [4, 2, 1, 1, 0]
    with pytest.raises(Unavailable, match=r"'a' has its share of this server's exports \(4 of 8"):
        shares.take("a")
    shares.release("a", 4)
    assert fill(shares, "e") == 2


def test_a_place_comes_back_after_a_failure():
    shares = Shares("bytes", 100)
    with pytest.raises(KeyError), shares.hold("a", 50):
        raise KeyError
    assert fill(shares, "b") == 50


def test_organisations_take_turns_however_many_requests_one_has():
    async def served() -> str:
        shares, order = Shares("places", 1, max_waiting=3), []

        async def ask(org: str) -> None:
            async with shares.turn(org):
                order.append(org)
                await asyncio.sleep(0)

        results = await asyncio.gather(*map(ask, "aaaaabbc"), return_exceptions=True)
        assert [place for place, result in enumerate(results) if isinstance(result, Unavailable)] == [4]
        return "".join(order)

    assert asyncio.run(served()) == "abcabaa"


@pytest.mark.parametrize("steps", ["cancel", "cancel release", "release cancel"])
def test_a_caller_that_leaves_the_queue_loses_no_place(steps):
    async def scenario() -> None:
        shares = Shares("places", 1, max_waiting=1)
        shares.take("a")
        waiting = asyncio.create_task(shares.run("b", int))
        await asyncio.sleep(0)
        for step in steps.split():
            waiting.cancel() if step == "cancel" else shares.release("a")
        await asyncio.wait([waiting])
        if "release" not in steps:
            shares.release("a")
        assert fill(shares, "c") == 1

    asyncio.run(scenario())


def test_a_thread_keeps_its_place_after_its_caller_has_gone():
    async def scenario() -> None:
        shares, may_end = Shares("places", 1, max_waiting=1), threading.Event()
        running = asyncio.create_task(shares.run("a", may_end.wait))
        await asyncio.sleep(0)
        running.cancel()
        await asyncio.wait([running])
        had_room = shares.has_room("b")
        may_end.set()
        assert not had_room
        assert await shares.run("b", lambda: 7) == 7

    asyncio.run(scenario())
