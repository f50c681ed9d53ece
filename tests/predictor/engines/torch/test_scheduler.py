import numpy as np

from tests.support.generations import generation
from tiltyard_predictor.engines.torch.prefix_cache import Prefixes
from tiltyard_predictor.engines.torch.scheduler import Request, Scheduler


def scheduler_of(*generations, step_tokens=20):
    scheduler = Scheduler(step_tokens, lambda _: None)
    scheduler.requests = [Request(one, in_pieces=True) for one in generations]
    return scheduler, list(scheduler.requests)


def step(scheduler, requests):
    """How many tokens of each request are in the next step."""
    pieces = scheduler.schedule()
    for request, piece in pieces.items():
        request.read += 0 if piece.candidates else len(piece.tokens)
        for number in request.unfinished if piece.wanted else ():
            request.generation.candidates[number].add(50, 0)
    return [len(pieces[request].tokens) if request in pieces else 0 for request in requests]


def test_prompts_are_read_once_beside_running_replies_and_finished_candidates_leave():
    scheduler, requests = scheduler_of(generation([5] * 25, best_of=4), generation([6] * 40, best_of=2))
    assert [step(scheduler, requests) for _ in range(5)] == [[20, 0], [5, 15], [4, 16], [4, 9], [4, 2]]
    requests[0].generation.candidates[1].add(1, 0)
    assert step(scheduler, requests) == [3, 2]
    requests[0].done.cancel()
    assert step(scheduler, requests) == [0, 2]


def test_requests_past_the_batchs_size_wait_in_order():
    scheduler, requests = scheduler_of(*(generation([5], best_of=n) for n in (16, 16, 16, 15, 16, 1)), step_tokens=99)
    assert step(scheduler, requests) == [1, 1, 1, 1, 0, 0]
    requests[0].done.cancel()
    assert step(scheduler, requests) == [0, 16, 16, 15, 1, 1]


def test_background_work_yields_to_a_live_chat_but_is_not_starved():
    long = {"best_of": 16, "max_output_tokens": 99}
    scheduler, requests = scheduler_of(*(generation([5], background=True, **long) for _ in range(4)), step_tokens=99)
    step(scheduler, requests)
    scheduler.requests.append(live := Request(generation([6], **long), in_pieces=True))
    turns = np.array([step(scheduler, [requests[0], live]) for _ in range(16)])
    assert (turns > 0).sum(0).tolist() == [2, 16]


def test_the_prefix_cache_keeps_the_latest_turn_of_the_most_recent_conversations_within_its_limit():
    prefixes, (a, b, c) = Prefixes(250), ([number] * 100 for number in range(3))
    for prompt in (a[:50], a, b):
        prefixes.keep(prompt, np.zeros(len(prompt), np.uint8))
    assert prefixes.bytes == 200 and prefixes.find([*a, 7])[0] == 100
    prefixes.keep(c, np.zeros(100, np.uint8))
    prefixes.keep([9] * 300, np.zeros(300, np.uint8))
    assert [prefixes.find(prompt)[0] for prompt in (a, b, c, [9] * 300)] == [99, 0, 99, 0]
