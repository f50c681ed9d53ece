"""Plans the merge of a LoRA adapter into its base, from their headers. It follows what PEFT computes at run time."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

from tiltyard.errors import PermanentError
from tiltyard_artifacts.hub import Snapshot
from tiltyard_quantizer.preflight.model_info import ModelInfo
from tiltyard_quantizer.source.alpha_patterns import alphas_of
from tiltyard_quantizer.tensor_files.headers import Header, TensorInfo
from tiltyard_quantizer.tensor_files.names import in_text_model, is_in_tower

_MAX_NAME_LENGTH = 500
_ADAPTER_TENSOR_NAME = re.compile(
    r"(?P<module>.+?)\."
    r"(?:(?:(?P<a>lora_A|lora_embedding_A)|(?P<b>lora_B|lora_embedding_B)|(?P<magnitude>lora_magnitude_vector))"
    r"(?:\.default)?(?:\.weight)?"
    r"|(?:modules_to_save\.(?:default\.)?)?(?P<replacement>weight|bias))"
)
"""The last group that matches names the tensor's role."""

_Roles = dict[str, str]
"""The names of the tensors that an adapter has for one parameter, by their roles."""


@dataclass(frozen=True)
class Adapter:
    snapshot: Snapshot
    weight_file: str
    config: dict[str, Any]


@dataclass(frozen=True)
class TensorUpdate:
    """How to compute one tensor of the merged model. All names but `base_tensor` are the adapter's."""

    base_tensor: str
    """The tensor from which it starts, unless the adapter has a whole `replacement`."""
    shape: tuple[int, ...]
    replacement: str | None = None
    factors: tuple[str, str] | None = None
    """The two low-rank matrices, A and B, whose product is added."""
    scale: float = 1.0
    transposed: bool = False
    magnitude: str | None = None
    rank: int = 0


@dataclass
class MergePlan:
    """The tensors that an adapter changes or adds, by their names in the merged checkpoint."""

    updates: dict[str, TensorUpdate] = field(default_factory=dict)
    unties_embeddings: bool = False
    text_only: bool = False

    def merged_header(self, header: Header) -> Header:
        """Work out a shard's header after the merge. An untied head joins the shard of the embedding."""
        merged = dict(header)
        for name, update in self.updates.items():
            if update.base_tensor in header:
                merged[name] = TensorInfo(header[update.base_tensor].dtype, update.shape)
        return merged


def find_alphas(config: dict[str, Any], adapter: Header) -> dict[str, float]:
    """Find the alpha of each module that the adapter changes. It blocks while the adapter's patterns run."""
    return alphas_of([parameter.removesuffix(".weight") for parameter in _group_by_parameter(adapter)], config)


def plan_merge(
    config: dict[str, Any], alphas: dict[str, float], adapter: Header, base: Header, model_info: ModelInfo
) -> MergePlan:
    """Match the adapter's tensors to the base's, and refuse an adapter that does not fit.

    An adapter has the model's names, or an older transformers', which are the checkpoint's.
    """
    stored_names = model_info.stored_names
    embeddings = (model_info.embedding, model_info.head)
    # Of two tied parameters the checkpoint stores one, and the other starts from that tensor.
    tied = [parameter for parameter in embeddings if parameter not in stored_names]
    shared_tensor = stored_names.get(model_info.embedding) or stored_names[model_info.head]
    base_tensors = stored_names | {name: name for name in base} | dict.fromkeys(tied, shared_tensor)

    plan = MergePlan(text_only=model_info.renames_text_model)
    adapted = _group_by_parameter(adapter)
    if plan.text_only:
        alphas = {in_text_model(module): alpha for module, alpha in alphas.items()}
        adapted = _within_text_model(adapted)
    for parameter, roles in adapted.items():
        if parameter not in base_tensors:
            raise PermanentError(
                f"The adapter changes {parameter}, which its base lacks. Check base_model_name_or_path."
            )
        base_tensor = base_tensors[parameter]
        transposed = parameter == model_info.embedding or _is_stored_transposed(base_tensor, model_info)
        alpha = alphas[parameter.removesuffix(".weight")]
        replacement = roles.get("replacement")
        shape = adapter[replacement].shape if replacement else base[base_tensor].shape
        update = TensorUpdate(base_tensor, shape, replacement, transposed=transposed, magnitude=roles.get("magnitude"))
        if roles.keys() != {"replacement"}:
            rank = _require_fitting_factors(update, parameter, roles, adapter)
            scale = alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)
            update = replace(update, factors=(roles["a"], roles["b"]), scale=scale, rank=rank)
        plan.updates[parameter if parameter in tied else base_tensor] = update

    # PEFT adapts the two uses of a tied matrix separately, unless it is told otherwise.
    if tied and any(parameter in adapted for parameter in embeddings):
        stays_tied = config.get("ensure_weight_tying") and tied[0] not in plan.updates
        if not stays_tied:
            _untie(plan, tied[0], shared_tensor, base[shared_tensor].shape)
    return plan


def _within_text_model(adapted: dict[str, _Roles]) -> dict[str, _Roles]:
    """What it changes in a tower goes with the tower."""
    renamed = {in_text_model(name): roles for name, roles in adapted.items()}
    kept = {name: roles for name, roles in renamed.items() if not is_in_tower(name)}
    if not kept:
        raise PermanentError("The adapter changes nothing in its base's text model, which is all that is served.")
    return kept


def _is_stored_transposed(name: str, model_info: ModelInfo) -> bool:
    return name in model_info.tensors and model_info.tensors[name].kind == "transposed"


def _untie(plan: MergePlan, parameter: str, shared_tensor: str, base_shape: tuple[int, ...]) -> None:
    """Give a tied parameter a tensor of its own: a copy of the base's, or of the adapter's if that has another size."""
    plan.unties_embeddings = True
    update = plan.updates.get(shared_tensor)
    replacement = update.replacement if update and update.shape != base_shape else None
    shape = update.shape if update else base_shape
    plan.updates.setdefault(parameter, TensorUpdate(shared_tensor, shape, replacement))


def _group_by_parameter(adapter: Header) -> dict[str, _Roles]:
    groups: dict[str, _Roles] = defaultdict(dict)
    for name in adapter:
        match = _ADAPTER_TENSOR_NAME.fullmatch(name) if len(name) <= _MAX_NAME_LENGTH else None
        if not (match and match.lastgroup):
            raise PermanentError(
                f"The adapter's {name[:_MAX_NAME_LENGTH]} is not LoRA's. Merge it yourself, and submit the result."
            )
        groups[f"{match['module']}.{match['replacement'] or 'weight'}"][match.lastgroup] = name
    if not groups:
        raise PermanentError("The adapter holds no weights. Save it again.")
    return groups


def _require_fitting_factors(update: TensorUpdate, parameter: str, roles: _Roles, adapter: Header) -> int:
    """Returns their rank."""
    if any(role not in roles or len(adapter[roles[role]].shape) != 2 for role in "ab"):
        raise PermanentError(f"The adapter lacks one of the two LoRA matrices of {parameter}. Save it again.")
    rank, inputs = adapter[roles["a"]].shape
    outputs, rank_of_b = adapter[roles["b"]].shape
    if rank == 0:
        raise PermanentError(f"The adapter's LoRA matrices of {parameter} are empty. Save it again.")
    product_shape = (inputs, outputs) if update.transposed else (outputs, inputs)
    if rank != rank_of_b or update.shape != product_shape:
        raise PermanentError(f"The adapter does not fit the shape of {parameter}. Check base_model_name_or_path.")
    if update.magnitude and update.transposed:
        raise PermanentError(
            f"A DoRA adapter on {parameter} cannot be merged here. Merge it yourself, and submit the result."
        )
    return rank
