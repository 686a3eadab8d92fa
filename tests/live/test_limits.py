"""The poller's limits, made small, on the real store."""

import asyncio

import pytest

from pipeline.api import watchers
from pipeline.api.watchers import Scope, Watchers
from pipeline.errors import Unavailable
from tests.live.streams import new_device, send


def scope(*devices, keys=()):
    return Scope("default", frozenset(devices), frozenset(keys))


async def fed(hub, watched):
    watcher = hub.add(watched)
    await asyncio.wait_for(watcher.stirred.wait(), 60)
    return watcher


def test_a_watcher_past_the_limit_is_refused_until_one_leaves(stack, monkeypatch):
    monkeypatch.setattr(watchers, "MAX_WATCHERS", 2)

    async def scenario():
        hub = Watchers(stack.store)
        first, _ = hub.add(scope("a")), hub.add(scope("a"))
        with pytest.raises(Unavailable, match="2 watchers"):
            hub.add(scope("a"))
        hub.remove(first)
        assert not (await fed(hub, scope("a"))).ended

    asyncio.run(scenario())


@pytest.mark.parametrize(("limit", "size"), [("MAX_ORG_VALUES", 2), ("MAX_DELIVERY_BYTES", 180)])
def test_a_stream_with_too_many_values_must_be_narrowed(stack, monkeypatch, limit, size):
    monkeypatch.setattr(watchers, limit, size)
    send(stack, "wide", (0, {"p": 1, "q": 1, "r": 1}))

    async def scenario():
        hub = Watchers(stack.store)
        assert "name the devices or keys" in str((await fed(hub, scope())).ended)
        assert (await fed(hub, scope(keys=["p", "q"]))).unsent.count(b"data: ") == 2

    asyncio.run(scenario())


def test_the_stream_stuck_longest_is_ended_when_unread_values_fill_their_room(stack, monkeypatch):
    monkeypatch.setattr(watchers, "MAX_HELD_BYTES", 2500)
    send(stack, device := new_device(), (0, {"text": "x" * 1000}))

    async def scenario():
        hub = Watchers(stack.store)
        stuck = [await fed(hub, scope(device)) for _ in range(3)]
        assert [(bool(each.ended), bool(each.unsent)) for each in stuck] == [(1, 0), (0, 1), (0, 1)]

    asyncio.run(scenario())
