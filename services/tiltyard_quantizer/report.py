"""What is said about a quantized model. The report lies in the artifact, so that reusing it needs no weights."""

from collections.abc import Iterator

from pydantic import BaseModel

from tiltyard.errors import PermanentError
from tiltyard.records import Damage
from tiltyard.submissions import Profile
from tiltyard_quantizer.preflight.checks import Findings
from tiltyard_quantizer.quantize.schemes import GENTLER, Scheme, has_transposed
from tiltyard_settings import Settings

REPORT_FILE = "tiltyard.json"


class Report(BaseModel, frozen=True):
    architecture: str
    num_parameters: int
    profile: Profile
    size_bytes: int
    damage: Damage | None


def describe(scheme: Scheme, findings: Findings) -> Iterator[str]:
    anatomy, header = findings.anatomy, findings.header
    share = sum(header[name].size for name in scheme.matrices) / sum(entry.size for entry in header.values())
    plan = f"{len(scheme.matrices)} matrices ({share:.0%} of its bytes) go to {scheme.describe()}"
    model = f"{anatomy.architecture}, {anatomy.num_parameters:,} parameters"
    yield f"{model}: {plan if scheme.matrices else 'the weights stay as they are'}."
    if scheme.matrices and any(
        len(entry.shape) == 3 and entry.shape[1] > 64 and entry.shape[2] > 64 for entry in header.values()
    ):
        yield "Experts that the checkpoint stacks in one tensor stay as they are: the layout has no place for them."
    if has_transposed(scheme, anatomy):
        yield "Its layers are stored transposed (Conv1D). transformers loads the result, but vLLM needs `none`."


def describe_damage(damage: Damage) -> str:
    return (
        f"Against the original, on {damage.tokens:,} tokens: KL divergence {damage.kl_divergence:.4f}, "
        f"top-1 agreement {damage.top1_agreement:.1%}."
    )


def require_tolerable(report: Report, settings: Settings) -> None:
    if report.damage and report.damage.kl_divergence > (limit := getattr(settings, f"max_kl_{report.profile}")):
        raise PermanentError(
            f"The profile {report.profile} damages this model too much: "
            f"a KL divergence of {report.damage.kl_divergence:.3g}, over the limit of {limit:g} "
            f"(TILTYARD_MAX_KL_{report.profile.upper()}). Use the profile {GENTLER[report.profile]}."
        )
