"""What the gateway asks the quantizer for a preview. Only the quantizer has the hub's token and a tokenizer."""

from pydantic import BaseModel

from tiltyard.chat import Conversation
from tiltyard.keys import Access
from tiltyard.submissions import ModelSubmission

SUBJECT = "tiltyard.preview"
SECONDS = 60


class PreviewQuery(BaseModel, frozen=True):
    submission: ModelSubmission
    conversation: Conversation
    access: Access | None
