from tiltyard_clients.gateway import ChatResult
from tiltyard_stress_checker.rounds import Limits, rejection_reason, summarize

LIMITS = Limits(timeout=20, p70=3.5)


def test_a_failure_says_which_requests_failed_and_how():
    results = [
        ChatResult(20, failure="timed out"),
        ChatResult(1, "hi"),
        ChatResult(1, " "),
        ChatResult(20, failure="timed out"),
    ]
    assert rejection_reason(results, LIMITS) == (
        "3 of 4 requests failed; requests 1, 4: timed out; "
        "request 3: the reply was empty (check stopping_words and the formatter)"
    )
    assert (summarize(results).failed_requests, summarize(results).mean) == (3, 10.5)


def test_one_slow_request_in_five_passes_the_gate_and_two_do_not():
    assert rejection_reason([ChatResult(seconds, "hi") for seconds in (1, 1, 1, 1, 19)], LIMITS) is None
    slow = rejection_reason([ChatResult(seconds, "hi") for seconds in (1, 1, 1, 6, 6)], LIMITS)
    assert slow == "the 70th percentile of latency is 5.00 s, over the limit of 3.5 s"
