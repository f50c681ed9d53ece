"""A preset is another set of defaults for the generation parameters. Those that a submission states win over it."""

from typing import Annotated, Literal, Protocol

from pydantic import BeforeValidator

from tiltyard.generation import GenerationParams
from tiltyard.validation import ignore_case

Preset = Annotated[Literal["assistant"], BeforeValidator(ignore_case)]


class Ceilings(Protocol):
    """The operator's settings, of which this package knows nothing else."""

    @property
    def max_input_tokens(self) -> int: ...

    @property
    def max_output_tokens(self) -> int: ...


def assistant_params(stated: GenerationParams, ceilings: Ceilings) -> GenerationParams:
    """Every parameter of the result counts as stated, so resolving it again under other ceilings changes nothing."""
    defaults = GenerationParams(
        stopping_words=[],
        best_of=1,
        max_input_tokens=ceilings.max_input_tokens,
        max_output_tokens=ceilings.max_output_tokens,
    )
    return GenerationParams(**defaults.model_dump() | stated.model_dump(exclude_unset=True))
