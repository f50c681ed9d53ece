"""Chats in the layouts in which data sets are published."""

import json

import pytest

from tests.support.saved_files import saved
from tiltyard_conversations.files import read_conversations

QUESTION, ANSWER = {"role": "user", "content": "Name a tree."}, {"role": "assistant", "content": "An elm."}
SHAREGPT = [{"from": "human", "value": "Name a tree."}, {"from": "gpt", "value": "An elm."}]
LAYOUTS = {
    "OpenAI": {"messages": [QUESTION, ANSWER]},
    "UltraChat": {"prompt": "Name a tree.", "prompt_id": "1", "messages": [QUESTION, ANSWER]},
    "ShareGPT": {"id": "1", "conversations": SHAREGPT},
    "LMSYS": {"conversation": [QUESTION, ANSWER], "model": "m"},
    "the arena": {"conversation_a": [QUESTION, ANSWER], "conversation_b": [], "winner": "model_a"},
    "Alpaca": {"instruction": "Name a tree.", "input": "", "output": "An elm."},
    "TRL": {"prompt": [QUESTION], "chosen": [ANSWER], "rejected": [ANSWER]},
    "TRL as text": {"prompt": "Name a tree.", "completion": "An elm."},
    "UltraFeedback": {"prompt": "Name a tree.", "chosen": [QUESTION, ANSWER]},
    "DPO with the answer alone": {"prompt": "Name a tree.", "chosen": [ANSWER]},
    "HH-RLHF": {"chosen": "\n\nHuman: Name a tree.\n\nAssistant: An elm.", "rejected": ""},
    "MT-Bench": {"question_id": 1, "turns": ["Name a tree.", "Another."]},
    "a batch line": {"custom_id": "1", "body": {"model": "m", "messages": [QUESTION]}},
    "turns with roles": {"turns": [QUESTION, ANSWER]},
    "the arena's competition": {"prompt": '["Name a tree.", "Another."]', "response_a": '["An elm."]'},
    "a transcript as the prompt": {"prompt": "Human: Name a tree.\n\nAssistant:", "chosen": "An elm."},
    "labels of other kinds": {"messages": [QUESTION], "system": {"os": "Linux"}, "body": {}, "data": []},
    "a bare list": [QUESTION, ANSWER],
    "ours": {"chat_history": [{"sender": "user", "message": "Name a tree."}, {"sender": "Bot", "message": "An elm."}]},
}
CONTAINERS = {
    "lines": lambda records: "\n".join(map(json.dumps, records)),
    "a list": lambda records: json.dumps(records, indent=2),
    "under data": lambda records: json.dumps({"version": 1, "data": records}, indent=2),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_models_answer_the_question_and_not_what_follows_its_answer(tmp_path, layout, container):
    chats = read_conversations(saved(tmp_path, CONTAINERS[container]([LAYOUTS[layout]] * 2)))
    assert [(chat.persona, chat.turns()) for chat in chats] == [("", [QUESTION])] * 2


@pytest.mark.parametrize("whole", [LAYOUTS["OpenAI"], LAYOUTS["a bare list"]])
def test_a_file_may_be_one_indented_chat(tmp_path, whole):
    [chat] = read_conversations(saved(tmp_path, json.dumps(whole, indent=2)))
    assert chat.turns() == [QUESTION]


def test_a_system_field_and_earlier_turns_are_kept_and_dropped_answers_are_counted(tmp_path):
    alpaca = {"system": "Be brief.", "history": [["Name a tree.", "An elm."]], "instruction": "Spell", "input": "it"}
    records = [{"conversations": SHAREGPT, "system": "Be brief."}, alpaca, {"messages": [ANSWER]}]
    said = []
    sharegpt, continued, greeting = read_conversations(saved(tmp_path, json.dumps(records)), said.append)
    assert (sharegpt.memory, continued.memory, greeting.turns()) == ("Be brief.", "Be brief.", [ANSWER])
    assert continued.turns() == [QUESTION, ANSWER, {"role": "user", "content": "Spell\nit"}]
    assert [line[:24] for line in said] == ["1 of the 3 conversations"]


def test_a_turn_on_each_line_joins_the_chat_that_it_names(tmp_path):
    turns = [turn | {"conversation_id": chat} for chat in (1, 2) for turn in (QUESTION, ANSWER)]
    chats = read_conversations(saved(tmp_path, CONTAINERS["lines"](turns)))
    assert [chat.turns() for chat in chats] == [[QUESTION]] * 2
