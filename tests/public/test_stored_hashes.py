"""Judged battles' ids, prompt sets and calibrated artifacts' keys are hashes of conversations' JSON, and are stored."""

from tiltyard.chat import Conversation, Message

CHAT = Conversation(
    memory="Café",
    chat_history=[Message(sender="user", message="Hi"), Message(sender="system", message="Be brief.", system=True)],
)


def test_a_conversations_json_never_changes():
    assert CHAT.model_dump_json() == (
        '{"memory":"Café","prompt":"","chat_history":[{"sender":"user","message":"Hi"},'
        '{"sender":"system","message":"Be brief.","system":true}],"bot_name":"Bot","user_name":"User"}'
    )
