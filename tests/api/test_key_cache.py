"""Which keys a process keeps when it has seen more than fit."""

import asyncio

import pytest
from pydantic import SecretStr

from pipeline.errors import Unavailable
from pipeline.gateway import key_cache
from pipeline.gateway.authenticator import Authenticator
from pipeline.local.ports import free_port
from pipeline.store import credentials
from pipeline.store.clickhouse import Store


def test_neither_wrong_secrets_nor_a_large_fleet_push_out_another_organisations_key(stack, monkeypatch):
    monkeypatch.setattr(key_cache, "MAX_CACHED_KEYS", 4)
    fleet = [f"token-{number}" for number in range(8)]
    credentials.add(stack.store, "lone", "small", "write")
    for secret in fleet:
        credentials.add(stack.store, secret, "large", "write")

    async def scenario():
        authenticator = Authenticator(stack.settings, store := Store(stack.settings), stack.control)
        for secret in ("lone", *fleet):
            assert await authenticator.find(secret)
        assert await asyncio.gather(*(authenticator.find(f"wrong-{at}") for at in range(9))) == [None] * 9

        away = stack.settings.model_copy(
            update={"clickhouse": SecretStr(f"http://127.0.0.1:{free_port()}/none")}
        )
        monkeypatch.setattr(store, "table", Store(away).table)
        monkeypatch.setattr(store, "rows", Store(away).rows)
        for secret in ("lone", *fleet[-3:]):
            assert await authenticator.find(secret)
        with pytest.raises(Unavailable):
            await authenticator.find(fleet[-4])

    asyncio.run(scenario())
