"""The answer in the text of a model that reasons."""

import pytest

from tiltyard_conversations.reasoning import answer_in, thought_at_end, with_thought_closed

HARMONY = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Hello!<|return|>"


@pytest.mark.parametrize(
    "text",
    [
        "Hello!",
        "\n<think>\nHm.\n</think>\n\nHello!",
        "<think></think><think>Again.</think>Hello!",
        "Hm, the template opened it.\n</think>\nHello!",
        "The user greets me. </think>Hello!",
        "[THINK]Hm.[/THINK]Hello!",
        "<seed:think>Hm.</seed:think>Hello!",
        "<|channel>thought\nHm.<channel|>Hello!",
        "<think>Hm.</think>\n<answer>\nHello!</answer>",
        "<|START_THINKING|>Hm.<|END_THINKING|><|START_RESPONSE|>Hello!<|END_RESPONSE|>",
        HARMONY,
        "<|channel|>final<|message|>Hello!",
        "analysisThe user greets me.assistantfinalHello!",
    ],
)
def test_the_answer_is_found_after_any_familys_thought(text):
    assert answer_in(text) == "Hello!"


@pytest.mark.parametrize("text", ["<think>\nHm", "<think>a</think><think>b", HARMONY[:50], "analysisThe user"])
def test_a_text_that_ends_in_a_thought_has_no_answer(text):
    assert answer_in(text) is None


@pytest.mark.parametrize(
    "text",
    [
        "It ends with `</think>`, or just </think>.",
        "Like this:\n<think>\nHm.\n</think>\nDone.",
        "Use a closing tag (</think>) at the end.",
        "```xml\n</think>\n```",
        "analysis is the word.",
        "\n<answer>42</answer>",
    ],
)
def test_a_reply_that_only_speaks_of_thoughts_is_whole(text):
    assert answer_in(text) == text


@pytest.mark.parametrize(
    ("prompt", "added"),
    [
        ("assistant\n<think>\n", "</think>"),
        ("assistant\n<think>\n\n</think>\n\n", ""),
        ("user: <think>\nassistant:", ""),
        ("<|start|>assistant", "<|channel|>analysis<|message|><|end|>"),
    ],
)
def test_a_thought_that_a_template_opens_is_closed(prompt, added):
    closed = with_thought_closed(prompt, harmony=True)
    header = "<|start|>assistant<|channel|>final<|message|>" if "channel" in added else ""
    assert closed == prompt + added and answer_in(f"{thought_at_end(closed)}{header}Hello!") == "Hello!"
