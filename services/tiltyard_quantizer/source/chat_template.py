"""Finds a source's chat template, wherever its repository or its base keeps it.

transformers' tokenizers read only two of the places. A template from any other is written into the artifact.
"""

import asyncio
import re
from collections.abc import Mapping
from typing import NamedTuple

from tiltyard.errors import PermanentError
from tiltyard.file_names import is_vocabulary_file
from tiltyard.states import TemplateOrigin
from tiltyard_artifacts.hub import Snapshot

TEMPLATE_FILE = "chat_template.jinja"
_READ_BY_TOKENIZERS = (TEMPLATE_FILE, "tokenizer_config.json")
_READ_BY_PROCESSORS = ("chat_template.json", "processor_config.json")
_TEKKEN = "tekken.json"
_TEKKEN_VERSION = re.compile(rb'"version"\s*:\s*"v(\d{1,4})"')
_FIRST_WITH_SYSTEM_TOKENS = 7
_MISTRAL_TEMPLATE = (
    "<s>{% for turn in messages %}"
    "{% if turn.role == 'user' %}[INST]{{ turn.content }}[/INST]"
    "{% elif turn.role == 'assistant' %}{{ turn.content }}</s>"
    "{% else %}SYSTEM_TURN{% endif %}{% endfor %}"
)


class ChatTemplate(NamedTuple):
    origin: TemplateOrigin
    file: str = ""
    to_write: str | None = None
    """Its text, unless the tokenizer finds it by itself."""

    def describe(self) -> str:
        if self.origin == "built-in":
            return f"Its {_TEKKEN} has no chat template, so Mistral's instruction format is used."
        if self.origin == "none":
            return (
                "It has no chat template, so it is prompted with plain `User:` and `Bot:` lines. If it was trained on "
                f"another format, add {TEMPLATE_FILE} to it, or submit a formatter."
            )
        whose = "its base's" if self.origin == "base" else "its"
        return f"The chat template is taken from {whose} {self.file}."


NO_TEMPLATE = ChatTemplate("none")


async def find_chat_template(files: Mapping[str, Snapshot], own: Snapshot, base: Snapshot | None) -> ChatTemplate:
    """`files` are those that go into the artifact, each with the snapshot that supplies it."""
    read = next((name for name in _READ_BY_TOKENIZERS if name in files), None)
    loaded = await _template_in(files[read], read, needs_default=True) if read else None
    places: list[tuple[TemplateOrigin, Snapshot | None]] = [("own", own), ("base", base)]
    for origin, snapshot in places:
        for name in (*_READ_BY_TOKENIZERS, *_READ_BY_PROCESSORS):
            text = await _template_in(snapshot, name) if snapshot and name in snapshot.files else None
            if text and text.strip():
                return ChatTemplate(origin, name, None if text == loaded else text)
    # Mistral's base models have a tokenizer.json too, and know no instructions.
    model = base or own
    if [name for name in model.files if is_vocabulary_file(name)] == [_TEKKEN]:
        return ChatTemplate("built-in", _TEKKEN, await _mistral_template(model))
    return NO_TEMPLATE


async def _template_in(snapshot: Snapshot, name: str, *, needs_default: bool = False) -> str | None:
    if name == TEMPLATE_FILE:
        try:
            return await asyncio.to_thread((await snapshot.fetch(name)).read_text, "utf-8-sig")
        except UnicodeError:
            raise PermanentError(f"{name} of {snapshot.repo} is not UTF-8 text. Save it again.") from None
    template = (await snapshot.read_json(name)).get("chat_template")
    if isinstance(template, list):
        template = {str(entry.get("name")): entry.get("template") for entry in template if isinstance(entry, dict)}
    if isinstance(template, dict):
        is_the_only_one = len(template) == 1 and not needs_default
        template = next(iter(template.values())) if is_the_only_one else template.get("default")
    return template if isinstance(template, str) else None


async def _mistral_template(snapshot: Snapshot) -> str:
    """An earlier version has no system turn. Its refusal has the persona put into the first instruction."""
    version = _TEKKEN_VERSION.search(await asyncio.to_thread((await snapshot.fetch(_TEKKEN)).read_bytes))
    if version and int(version[1]) >= _FIRST_WITH_SYSTEM_TOKENS:
        return _MISTRAL_TEMPLATE.replace("SYSTEM_TURN", "[SYSTEM_PROMPT]{{ turn.content }}[/SYSTEM_PROMPT]")
    return _MISTRAL_TEMPLATE.replace("SYSTEM_TURN", "{{ raise_exception('it has no system turn') }}")
