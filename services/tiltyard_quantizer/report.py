"""The report on a quantized model, and the log lines that describe it.

The report lies in the artifact, so that reusing the artifact needs no weights.
"""

from collections.abc import Iterator

from pydantic import BaseModel

from tiltyard.errors import PermanentError, some_of
from tiltyard.states import Damage
from tiltyard.submissions import Profile
from tiltyard_process.settings import Settings
from tiltyard_quantizer.preflight.checks import PreflightResult
from tiltyard_quantizer.preflight.model_info import ModelInfo
from tiltyard_quantizer.quantize.schemes import GENTLER_PROFILE, Scheme, has_transposed
from tiltyard_quantizer.tensor_files.headers import total_size

REPORT_FILE = "tiltyard.json"


class Report(BaseModel, frozen=True):
    architecture: str
    num_parameters: int
    profile: Profile
    size_bytes: int
    damage: Damage | None
    calibrated: bool = False
    notices: list[str] = []
    """What its submitters may not expect, for each one's log."""


class AdapterReport(BaseModel, frozen=True):
    rank: int


def describe_omissions(model_info: ModelInfo) -> Iterator[str]:
    if model_info.text_config:
        yield "Only its text model is served, so the rest of the checkpoint is left out."
    if model_info.unused_tensors:
        yield f"config.json describes a model without {some_of(model_info.unused_tensors)}, so that is left out."


def describe_plan(scheme: Scheme, preflight: PreflightResult) -> Iterator[str]:
    """Tell the submitter what will be quantized, and what will not."""
    model_info = preflight.model_info
    header = preflight.header
    model = f"{model_info.architecture}, {model_info.num_parameters:,} parameters"
    if not scheme.matrices:
        yield f"{model}: the weights stay as they are."
        return
    share = sum(header[name].size for name in scheme.matrices) / total_size(header)
    yield f"{model}: {len(scheme.matrices)} matrices ({share:.0%} of its bytes) go to {scheme.describe()}."
    if model_info.stacks_experts:
        yield "Experts that the checkpoint stacks in one tensor stay as they are: the layout has no place for them."
    if has_transposed(scheme, model_info):
        yield "Its layers are stored transposed (Conv1D), so the result is for transformers and the torch engine."


def describe_damage(damage: Damage) -> str:
    return (
        f"Against the original, on {damage.tokens:,} tokens: KL divergence {damage.kl_divergence:.4f}, "
        f"top-1 agreement {damage.top1_agreement:.1%}."
    )


def require_damage_within_limit(report: Report, settings: Settings) -> None:
    if report.damage is None:
        return
    limit = getattr(settings, f"max_kl_{report.profile}")
    if report.damage.kl_divergence > limit:
        gentler = f"the profile {GENTLER_PROFILE[report.profile]}"
        may_calibrate = report.profile == "q4" and not report.calibrated
        advice = f"Add `calibrate: true` (--calibrate), or use {gentler}" if may_calibrate else f"Use {gentler}"
        raise PermanentError(
            f"The profile {report.profile} damages this model too much: "
            f"a KL divergence of {report.damage.kl_divergence:.3g}, over the limit of {limit:g} "
            f"(TILTYARD_MAX_KL_{report.profile.upper()}). {advice}."
        )
