import numpy as np

from tiltyard_predictor.engines.torch.prefix_cache import PrefixCache


def test_the_prefix_cache_keeps_the_latest_turn_of_the_most_recent_conversations_within_its_limit():
    cache = PrefixCache(250)
    a, b, c = ([number] * 100 for number in range(3))
    for prompt in (a[:50], a, b):
        cache.add(prompt, np.zeros(len(prompt), np.uint8))
    assert cache.bytes == 200 and cache.find([*a, 7])[0] == 100
    cache.add(c, np.zeros(100, np.uint8))
    cache.add([9] * 300, np.zeros(300, np.uint8))
    assert [cache.find(prompt)[0] for prompt in (a, b, c, [9] * 300)] == [99, 0, 99, 0]
