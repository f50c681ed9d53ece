import random

from tiltyard_gateway.chat.health.circuit_breaker import HEALTHY_STREAK, RECENT_SECONDS, CircuitBreaker


def after(outcomes, breaker=None):
    """`.` is a reply, `x` a failure and `h` a hang."""
    breaker = breaker or CircuitBreaker()
    for outcome in outcomes:
        if outcome == ".":
            breaker.record_reply(0)
        elif outcome == "x":
            breaker.record_failure(0, "It answered 500")
        else:
            breaker.record_hang(0, "It hangs")
    return breaker


def test_five_failures_in_a_row_or_half_of_all_chats_make_a_model_failing():
    assert after("." * 30 + "xxxx").verdict == "healthy"
    assert after("." * 30 + "xxxxx").verdict == after("." * 30 + ".x" * 9).verdict == "failing"


def test_stray_failures_do_not():
    rng, breaker = random.Random(0), after("." * 30)
    assert all(after(rng.choices(".x", [97, 3]), breaker).verdict == "healthy" for _ in range(10_000))


def test_one_reply_ends_a_hang_but_only_a_streak_ends_failures():
    assert [after(outcomes).verdict for outcomes in ("h", "hhhhhh.", "xxxxxh.")] == ["failing", "healthy", "failing"]
    assert after("xxxxx" + "." * (HEALTHY_STREAK - 1)).verdict == "failing"
    assert after("xxxxx" + "." * HEALTHY_STREAK + "x").verdict == "healthy"


def test_the_figures_are_of_recent_chats_only():
    breaker = CircuitBreaker()
    for time, seconds in [(0, None), (10, 2.0), (20, None), (30, 1.0)]:
        breaker.count_chat(time, seconds)
    view = breaker.view(RECENT_SECONDS + 5)
    assert (view.replies, view.failures, view.reply_seconds) == (2, 1, 3.0)
