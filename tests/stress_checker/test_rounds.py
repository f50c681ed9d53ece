from types import SimpleNamespace

import pytest

from tiltyard_clients.gateway import ChatResult
from tiltyard_conversations.reasoning import NO_ANSWER
from tiltyard_stress_checker.rounds import Limits, advice_for, rejection_reason, summarize

LIMITS = Limits(timeout=20, p70=3.5)


def test_a_failure_says_which_requests_failed_and_how():
    results = [
        ChatResult(20, failure="timed out"),
        ChatResult(1, "hi"),
        ChatResult(1, " "),
        ChatResult(20, failure="timed out"),
    ]
    assert rejection_reason(results, LIMITS) == (
        "3 of 4 requests failed; requests 1, 4: timed out; request 3: the reply was empty"
    )
    assert (summarize(results).failed_requests, summarize(results).mean) == (3, 10.5)


def test_one_slow_request_in_five_passes_the_gate_and_two_do_not():
    assert rejection_reason([ChatResult(seconds, "hi") for seconds in (1, 1, 1, 1, 19)], LIMITS) is None
    slow = rejection_reason([ChatResult(seconds, "hi") for seconds in (1, 1, 1, 6, 6)], LIMITS)
    assert slow == "the 70th percentile of latency is 5.00 s, over the limit of 3.5 s"


@pytest.mark.parametrize(
    ("result", "kind", "advice"),
    [
        (
            ChatResult(9, "hi"),
            "basic",
            "Lower best_of or the token limits, or have the operator raise TILTYARD_STRESS_P70",
        ),
        (ChatResult(20, failure="late", timed_out=True), "function", "Lower the token limits, or have the operator"),
        (ChatResult(1, ""), "basic", "Check stopping_words and the formatter."),
        (ChatResult(1, "", notices=(NO_ANSWER["length"],)), "function", None),
        (ChatResult(1, failure="it does not accept the key"), "function", None),
    ],
)
def test_a_failed_round_gets_only_the_advice_that_fits_it_and_once(result, kind, advice):
    given = advice_for([result] * 3, SimpleNamespace(submission_type=kind, best_of=8))
    assert [line.startswith(advice) for line in given] == ([True] if advice else [])
