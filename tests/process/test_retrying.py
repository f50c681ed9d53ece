import time
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiltyard_process.retrying import LONGEST_DELAY, RetryPolicy, requested_wait


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "120"}, 120),
        ({"RateLimit": '"resolvers";r=0;t=211'}, 212),
        ({"RateLimit": '"resolvers";r=40;t=211'}, 0),
        ({"Retry-After": "Sun, 06 Nov 1994 08:49:37 GMT"}, 0),
        ({"Retry-After": "soon"}, 0),
    ],
)
def test_the_wait_is_read_as_servers_state_it(headers, seconds):
    assert requested_wait(headers) == seconds


def test_a_date_is_a_wait_too():
    assert 1800 < requested_wait({"Retry-After": formatdate(time.time() + 3600, usegmt=True)}) <= 3600


@given(st.text() | st.from_regex(r"\d+ Nov \d+ \d+:\d+ [+-]\d+", fullmatch=True), st.text(), st.integers(1, 99))
def test_no_header_makes_a_wait_endless_or_shorter(retry_after, rate_limit, failures):
    policy = RetryPolicy(5, 2)
    wait = requested_wait({"Retry-After": retry_after, "RateLimit": rate_limit})
    assert policy.delay(failures) <= policy.delay(failures, wait) <= LONGEST_DELAY
