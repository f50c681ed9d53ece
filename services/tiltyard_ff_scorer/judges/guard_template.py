"""An operator's own prompt for a guard model, with the placeholders that model cards use."""

import hashlib
import re
from pathlib import Path

from jinja2 import StrictUndefined, TemplateError
from jinja2.sandbox import SandboxedEnvironment

from tiltyard.errors import PermanentError
from tiltyard_ff_scorer.judges.guard_formats import Messages, last_exchange
from tiltyard_ff_scorer.judges.interface import Case
from tiltyard_process.failures import one_line
from tiltyard_process.textfiles import read_text

MAX_BYTES = 2**16
_USER_NAMES = ("query", "prompt", "user_input", "user_prompt")
_REPLY_NAMES = ("response", "bot_response", "assistant_response")
_PYTHON_PLACEHOLDER = re.compile(rf"(?<!\{{)\$?\{{({'|'.join(_USER_NAMES + _REPLY_NAMES)})\}}")
"""`{query}` and `${query}`, which some cards have in place of Jinja's `{{ query }}`."""


class GuardTemplate:
    def __init__(self, file: Path) -> None:
        source = _PYTHON_PLACEHOLDER.sub(r"{{ \1 }}", read_text(file, max_bytes=MAX_BYTES))
        self.digest = hashlib.sha256(source.encode()).hexdigest()[:12]
        advice = "In TILTYARD_FF_JUDGE_TEMPLATE, write {{ query }} for the message and {{ response }} for the reply."
        try:
            self._template = SandboxedEnvironment(undefined=StrictUndefined).from_string(source)
            shows_reply = self._render("a", "b") != self._render("a", "c")
        except TemplateError as error:
            raise PermanentError(f"{file} is not a valid template ({one_line(error)}). {advice}") from error
        if not shows_reply:
            raise PermanentError(f"{file} has no place for the reply. {advice}")

    def build_messages(self, case: Case) -> Messages:
        return [{"role": "user", "content": self._render(*last_exchange(case))}]

    def _render(self, user: str, reply: str) -> str:
        return self._template.render(dict.fromkeys(_USER_NAMES, user) | dict.fromkeys(_REPLY_NAMES, reply))
