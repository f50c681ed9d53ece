"""A chat app for the terminal, whose ordinary use picks the best model.

    TILTYARD_URL=http://localhost:8470 TILTYARD_API_KEY=... python examples/chat_app.py

Type a message, or /again for another reply, or /up or /down to rate the last one.
"""

import getpass
import os
import sys
from dataclasses import dataclass, field

import openai
from openai.types.chat import ChatCompletionMessageParam


@dataclass
class Chat:
    client: openai.OpenAI
    user: str
    messages: list[ChatCompletionMessageParam] = field(default_factory=list)
    completion_id: str = ""

    def say(self, text: str) -> None:
        self.messages.append({"role": "user", "content": text})
        self._stream_reply()

    def regenerate(self) -> None:
        """Sending the same messages again is all that it takes."""
        self.messages.pop()
        self._stream_reply()

    def rate(self, signal: str) -> None:
        self.client.post("/feedback", body={"id": self.completion_id, "signal": signal}, cast_to=object)

    def _stream_reply(self) -> None:
        stream = self.client.chat.completions.create(model="arena", messages=self.messages, user=self.user, stream=True)
        reply = ""
        for chunk in stream:
            self.completion_id = chunk.id
            text = chunk.choices[0].delta.content or ""
            print(text, end="", flush=True)
            reply += text
        print()
        self.messages.append({"role": "assistant", "content": reply})


def main() -> None:
    client = openai.OpenAI(base_url=os.environ["TILTYARD_URL"] + "/v1", api_key=os.environ["TILTYARD_API_KEY"])
    chat = Chat(client, user=getpass.getuser())
    print("Type a message, /again, /up or /down. Ctrl-D ends the chat.", file=sys.stderr)
    for line in filter(None, map(str.strip, sys.stdin)):
        if line not in ("/again", "/up", "/down"):
            chat.say(line)
        elif not chat.messages:
            print("Type a message first.", file=sys.stderr)
        elif line == "/again":
            chat.regenerate()
        else:
            chat.rate(line.removeprefix("/"))


if __name__ == "__main__":
    main()
