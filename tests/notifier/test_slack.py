import html
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tiltyard_notifier.slack import LONGEST_TEXT, as_safe_text

PIECES = [
    "<!channel>",
    "<@U1>",
    "<https://a.example|b>",
    "@here",
    "#all",
    "www",
    "example",
    "com",
    "http",
    "//",
    "&lt;",
]
PIECES += [*"<>&*_~`.:/@ \n\u202e\u200b\u3002é7", "smile", "x" * 300]
HOSTILE = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=30).map("".join)


@settings(max_examples=400)
@given(HOSTILE)
def test_no_text_keeps_a_mention_a_link_or_markup(text):
    safe = as_safe_text(text)
    assert safe.isprintable() and not set(safe) & set("<>@#*~`")
    assert not re.search(r"&(?!amp;|lt;|gt;)", safe)
    shown = html.unescape(safe)
    assert not re.search(r":/|\w[.\u3002][a-zé]|:\w+:|mailto:\S", shown)
    assert not re.search(r"(^|\W)_|_(\W|$)", shown)
    assert len(shown) <= 3 * LONGEST_TEXT


@given(st.lists(st.from_regex(r"[a-z0-9]{1,9}([_-][a-z0-9]{1,9}){0,2}[.,:]?", fullmatch=True), max_size=15))
def test_ids_and_plain_sentences_are_unchanged(words):
    assert as_safe_text(" ".join(words)) == " ".join(words)


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        ("<!channel> R&D", "&lt;!channel&gt; R&amp;D"),
        ("See https://example.com\nnow", "See https[:]//example[.]com now"),
        ("It won 61.5% of 1,200 battles (p < 0.01).", "It won 61.5% of 1,200 battles (p &lt; 0.01)."),
        ("&" * 700, "&amp;" * 599 + "…"),
    ],
)
def test_examples(text, safe):
    assert as_safe_text(text) == safe
