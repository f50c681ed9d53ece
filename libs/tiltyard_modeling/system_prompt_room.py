"""Refuses a system prompt that cannot fit its token limit, as far as can be told without a tokenizer."""

from tiltyard.errors import PermanentError
from tiltyard.submissions import ModelSubmission, Submission
from tiltyard_modeling.tokenization import MAX_CHARACTERS_PER_TOKEN


def require_room_for_system_prompt(submission: Submission) -> None:
    """A function's prompt has no limit of ours."""
    if isinstance(submission, ModelSubmission) and submission.system_prompt:
        limit = submission.generation_params.max_input_tokens
        if len(submission.system_prompt) > limit * MAX_CHARACTERS_PER_TOKEN:
            raise system_prompt_too_long(limit)


def system_prompt_too_long(limit: int) -> PermanentError:
    return PermanentError(
        f"The system prompt leaves no room for a chat in the prompt's {limit:,} tokens, and it is never cut. "
        "Shorten system_prompt, or raise max_input_tokens if the model's context allows."
    )
