"""An engine is a predictor with one set of base weights, on which any number of submissions are served."""

from pydantic import BaseModel, Field


class Engine(BaseModel, frozen=True):
    name: str
    artifact: str
    submissions: list[str]
    adapters: int = Field(description="How many different ones its submissions apply")
