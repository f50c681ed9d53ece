"""Warns of a system prompt that takes much of its token limit, as far as can be told without the tokenizer.

The predictor has the last word: it refuses a chat rather than cut the system prompt, which fails the stress check.
"""

from tiltyard.states import SubmissionState
from tiltyard.submissions import ModelSubmission
from tiltyard_manager.rules.step import Step

USUAL_CHARACTERS_PER_TOKEN = 4


def warn_if_long(step: Step, record: SubmissionState) -> None:
    submission = record.submission
    if not (isinstance(submission, ModelSubmission) and submission.system_prompt):
        return
    tokens = len(submission.system_prompt) // USUAL_CHARACTERS_PER_TOKEN
    limit = submission.generation_params.max_input_tokens
    if tokens > limit // 2:
        warning = (
            f"The system prompt takes about {tokens:,} of the {limit:,} tokens of max_input_tokens. It is never cut, "
            "so chats lose their history sooner, and the stress check fails if it leaves no room."
        )
        step.log(record, warning, "WARNING")
