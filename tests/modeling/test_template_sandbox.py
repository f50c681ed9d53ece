import sys

import pytest

from tests.support import tiny
from tiltyard_modeling.errors import TemplateFailed
from tiltyard_modeling.template_sandbox import render_template

TURNS = [{"role": "user", "content": "é <b>"}, {"role": "assistant", "content": "ok"}]
ENDLESS = "{% for a in range(100000) %}{% for b in range(100000) %}{% endfor %}{% endfor %}"


def test_a_template_gives_what_transformers_gives():
    tokenizer = tiny.tokenizer(
        "{{ bos_token }}{{ enable_thinking }}{{ tools }}\n  {% for m in messages %}\n"
        "{% generation %}{{ m | tojson }}{% endgeneration %}{% break %}{% endfor %}{{ add_generation_prompt }}"
    )
    expected = tokenizer.apply_chat_template(TURNS, tokenize=False, add_generation_prompt=True, enable_thinking=False)
    assert render_template(tokenizer, TURNS, reply_header=True) == expected


FAULTS = {
    "time": (ENDLESS, "took more than 0.5 s"),
    "memory": ("{{ 'a ' * 200000000 }}", "more than 128 MiB" if sys.platform == "linux" else "more than"),
    "output": ("{{ messages[0].content * 1000000 }}", "added more than 1,048,576 characters"),
    "source": ("a" * 300_000, "is longer than 262,144 characters"),
    "recursion": ("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", "RecursionError"),
}


@pytest.mark.parametrize(("template", "message"), FAULTS.values(), ids=FAULTS)
def test_a_template_that_passes_a_limit_fails_with_the_reason(template, message):
    with pytest.raises(TemplateFailed, match=message):
        render_template(tiny.tokenizer(template), TURNS, reply_header=True)
