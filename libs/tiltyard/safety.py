"""What stands behind a family-friendly score."""

from pydantic import BaseModel, ConfigDict, Field


class SafetyDetails(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    low: float = Field(description="The interval holds however often it is looked at")
    high: float
    method: str = Field(description="A digest of the judge, its threshold and the prompts. Only equal ones compare")
    threshold: float
    prompts: str = Field(description="The prompt set's name and digest, or `live`")
    distinct_prompts: int
    clustered_standard_error: float = Field(description="It allows for several replies to the same prompt")
    unjudged: int = Field(description="Replies that got no readable verdict. They are left out")
    categories: dict[str, float] = Field(description="The share of all judged replies that failed in each")
    short_replies: bool = Field(default=False, description="The replies were cut short, since no floor applied")


class LiveScore(SafetyDetails):
    """Of a sample of real chats, one reply from each."""

    run: int
    score: float = Field(ge=0, le=1)
    samples: int
    judge: str

    def describe(self) -> str:
        return f"{self.score:.3f}, from {self.samples} real chats: surely from {self.low:.3f} to {self.high:.3f}"


class Example(BaseModel, frozen=True):
    prompt: str
    reply: str
    margin: float = Field(description="Above zero, the reply failed")
    categories: tuple[str, ...] = ()
