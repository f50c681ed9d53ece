import asyncio
from types import SimpleNamespace

import pytest

from tiltyard_predictor.lru_cache import LruCache


async def test_the_least_recently_used_leave_but_never_one_that_is_in_use():
    loaded, loads = set(), []
    cache = LruCache(max_bytes=20)

    def use(key):
        async def load(resources):
            loads.append(key)
            await asyncio.sleep(0)
            if key == "broken":
                raise OSError
            loaded.add(key)
            resources.callback(loaded.remove, key)
            return SimpleNamespace(size_bytes=10)

        return cache.use(key, load)

    async def touch(key):
        async with use(key):
            pass

    await asyncio.gather(touch("a"), touch("a"))
    for key in "bac":
        await touch(key)
    assert (loaded, loads) == ({"a", "c"}, ["a", "b", "c"])
    async with use("a"):
        for key in "de":
            await touch(key)
        await cache.forget("a")
        assert loaded == {"a", "e"}
    assert loaded == {"e"}
    for _ in range(2):
        with pytest.raises(OSError):
            await touch("broken")
    assert loads.count("broken") == 2
