"""The poller's limits, made small, on the real store."""

import asyncio

import pytest

from pipeline.api.live import poller, unsent
from pipeline.api.live.poller import Poller
from pipeline.api.live.watcher import Scope
from pipeline.errors import Unavailable
from tests.live.streams import new_device, send
from tests.support.api import new_org


def scope(*devices, keys=(), org="default"):
    return Scope(org, frozenset(devices), frozenset(keys))


async def changed(watcher):
    await asyncio.wait_for(watcher.changed.wait(), 60)
    watcher.changed.clear()
    return watcher


async def fed(hub, watched):
    return await changed(hub.add(watched))


def test_a_watcher_past_its_organisations_share_is_refused_until_one_leaves(stack):
    async def scenario():
        hub = Poller(stack.store)
        first, *_ = [hub.add(scope("a")) for _ in range(1000)]
        with pytest.raises(Unavailable, match=r"'default' has its share of this server's watchers"):
            hub.add(scope("a"))
        hub.remove(first)
        assert not (await fed(hub, scope("a"))).ended
        assert not (await fed(hub, scope("a", org="other"))).ended

    asyncio.run(scenario())


@pytest.mark.parametrize("devices", [(), ("wide",)])
@pytest.mark.parametrize("limit", [{"values": 2}, {"bytes": 180}])
def test_a_stream_with_too_many_values_must_be_narrowed(stack, monkeypatch, limit, devices):
    monkeypatch.setattr(poller, "ORG_LIMITS", poller.ORG_LIMITS._replace(**limit))
    send(stack, "wide", (0, {"p": 1, "q": 1, "r": 1}))

    async def scenario():
        hub = Poller(stack.store)
        wide, narrow = hub.add(scope(*devices)), hub.add(scope(*devices, keys=["p", "q"]))
        assert "name the devices or keys" in str((await changed(wide)).ended)
        assert (await changed(narrow)).unsent.count(b"data: ") == 2

    asyncio.run(scenario())


def test_unread_values_end_only_their_own_organisations_oldest_stream(stack, api, monkeypatch):
    monkeypatch.setattr(unsent, "MAX_UNSENT_BYTES", 6000)
    monkeypatch.setattr(unsent, "STUCK_SECONDS", 0)
    other, device = new_org(api), new_device()
    for org in ("default", other):
        send(stack, device, (0, {"text": "x" * 1000}), org=org)

    async def scenario():
        hub = Poller(stack.store)
        stuck = [await fed(hub, scope(device, org=org)) for org in (other, *["default"] * 3)]
        assert [(bool(each.ended), bool(each.unsent)) for each in stuck] == [(0, 1), (1, 0), (0, 1), (0, 1)]

    asyncio.run(scenario())


def test_an_update_that_finds_no_room_waits_until_an_earlier_one_is_read(stack, monkeypatch):
    monkeypatch.setattr(unsent, "MAX_UNSENT_BYTES", 3000)
    monkeypatch.setattr(unsent, "STUCK_SECONDS", 600)
    send(stack, device := new_device(), (0, {"text": "x" * 1000}))

    async def scenario():
        hub = Poller(stack.store)
        first = await fed(hub, scope(device))
        second, empty = hub.add(scope(device)), hub.add(scope("silent"))
        await changed(empty)  # One query read for both.
        assert (second.unsent, second.ended) == (b"", None)
        update = b"".join([chunk async for chunk in first.chunks()])
        assert ((await changed(second)).unsent, first.ended) == (update, None)

    asyncio.run(scenario())


def test_one_organisations_large_update_spoils_nobody_elses(stack, api, monkeypatch):
    for name in ("SHARED_LIMITS", "ORG_LIMITS"):
        monkeypatch.setattr(poller, name, poller.ORG_LIMITS._replace(values=2))
    orgs = new_org(api), new_org(api)

    async def scenario():
        hub = Poller(stack.store)
        large, small = [await fed(hub, scope("d", org=org)) for org in orgs]
        # These block the poller, so that it finds both in one step.
        send(stack, "d", (0, {"p": 1, "q": 1, "r": 1}), org=orgs[0])
        send(stack, "d", (0, {"p": 1}), org=orgs[1])
        assert "name the devices or keys" in str((await changed(large)).ended)
        assert (await changed(small)).unsent.count(b"data: ") == 1

    asyncio.run(scenario())
