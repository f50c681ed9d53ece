"""A conversation, and a model's reply to it."""

from pydantic import BaseModel, Field

from tiltyard.validation import Input


class Message(BaseModel, frozen=True):
    """The sender `user` is the person, and any other is the bot."""

    sender: str
    message: str

    @property
    def from_user(self) -> bool:
        return self.sender.strip().lower() == "user"


class Conversation(Input):
    memory: str = Field(default="", description="The bot's persona")
    prompt: str = Field(default="", description="The scene")
    chat_history: list[Message] = []
    bot_name: str = "Bot"
    user_name: str = "User"

    @property
    def persona(self) -> str:
        return "\n\n".join(part for part in (self.memory, self.prompt) if part)

    def turns(self) -> list[dict[str, str]]:
        """The history as `role` and `content` pairs, with neighbours of one role merged."""
        turns: list[dict[str, str]] = []
        for message in self.chat_history:
            role = "user" if message.from_user else "assistant"
            if turns and turns[-1]["role"] == role:
                turns[-1]["content"] += "\n" + message.message
            else:
                turns.append({"role": role, "content": message.message})
        return turns


class Reply(BaseModel, frozen=True):
    model_input: str
    model_output: str
