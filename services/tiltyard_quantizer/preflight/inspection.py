"""Inspects a model from its config, tokenizer and headers alone. Matrices are found by structure, never by name."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.pytorch_utils import Conv1D
from transformers.quantizers.base import MODULES_TO_PATCH_FOR_QUANTIZATION

from tiltyard.errors import PermanentError
from tiltyard_modeling.loader import load_config, load_tokenizer, translate_load_errors
from tiltyard_process.limits import memory_limit
from tiltyard_quantizer.preflight import mismatches
from tiltyard_quantizer.preflight.meta_model import MetaModel
from tiltyard_quantizer.preflight.model_info import CheckpointTensor, ModelInfo, TensorKind
from tiltyard_quantizer.preflight.text_model import extract_text_config
from tiltyard_quantizer.preflight.tokenizer_check import require_quick_tokenizer
from tiltyard_quantizer.tensor_files.headers import Header, of_text_model

MIN_OUT_FEATURES = 16
"""A layer with fewer outputs is a gate, and too small to be worth the risk."""
MAX_BUILD_MEMORY = 2**30
"""For a model without its weights. The largest take a few tens of megabytes."""
_CONVOLUTIONS = (torch.nn.Conv1d, torch.nn.ConvTranspose1d)
"""Their weights have three dimensions, as a stack of experts has."""


def inspect_model(folder: Path, header: Header | None) -> ModelInfo:
    """Build the model on the meta device, and check the checkpoint against it.

    Without a header, as for a pickled checkpoint before its download, the weights are not checked.
    """
    config, meta_model = _build_within_limit(folder, header)
    model = meta_model.model
    renames_text_model = type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if header and renames_text_model:
        header = of_text_model(header)
    _require_causal_class(config, type(model).__name__, header)
    tokenizer = load_tokenizer(folder)
    require_quick_tokenizer(tokenizer)
    names = {module: name for name, module in model.named_modules()}
    tensors = {} if header is None else _match_checkpoint(meta_model, header)
    return ModelInfo(
        architecture=type(model).__name__,
        num_parameters=model.num_parameters(),
        tokenizer_size=_tokenizer_size(tokenizer),
        embedding_rows=model.get_input_embeddings().weight.shape[0],
        embedding=f"{names[model.get_input_embeddings()]}.weight",
        head=f"{names.get(model.get_output_embeddings(), 'lm_head')}.weight",
        ties_head=bool(getattr(model.config, "tie_word_embeddings", False)),
        linear_modules=[name for module, name in names.items() if isinstance(module, torch.nn.Linear)],
        stacks_experts=header is not None and _stacks_experts(model, tensors, header),
        text_config=_config_of_text_model(config, model),
        renames_text_model=renames_text_model,
        unused_tensors=mismatches.unexpected_among([name for name in header or () if name not in tensors], model),
        tensors=tensors,
        reads_weights=_reads_weights(model),  # Last, since it takes the model apart.
    )


def _build_within_limit(folder: Path, header: Header | None) -> tuple[Any, MetaModel]:
    """The usual counts in a config have ceilings of their own. This catches whichever other one is vast."""
    try:
        with memory_limit(MAX_BUILD_MEMORY):
            config = _load_known_config(folder)
            causal_config = _causal_part(config, header)
        with translate_load_errors("the model's configuration"):
            # Looking the class up imports its libraries, which reserve far more memory than they use.
            transformers.MODEL_FOR_CAUSAL_LM_MAPPING.get(type(causal_config), None)
            with memory_limit(MAX_BUILD_MEMORY):
                return config, MetaModel(causal_config)
    except MemoryError:
        raise PermanentError(
            f"config.json describes a model that takes over {MAX_BUILD_MEMORY // 2**20} MiB even without its weights. "
            "Check its sizes against the weights."
        ) from None


def _stacks_experts(model: Any, tensors: dict[str, CheckpointTensor], header: Header) -> bool:
    kinds = _find_matrices(model)
    experts = [name for name, tensor in tensors.items() if kinds.get(tensor.parameter) == "expert"]
    return any(len(header[name].shape) == 3 for name in experts)


def _config_of_text_model(config: Any, model: Any) -> dict[str, Any] | None:
    if type(model.config) is type(config):
        return None
    fields: dict[str, Any] = json.loads(model.config.to_json_string())
    fields.pop("dtype", None)  # It is the meta model's, and not the checkpoint's.
    return fields | {"architectures": [type(model).__name__]}


def _tokenizer_size(tokenizer: Any) -> int:
    # Gemma 3's text models share a tokenizer whose image token lies past their table, and is never encoded.
    image_token = getattr(tokenizer, "image_token", None)
    vocabulary: dict[str, int] = tokenizer.get_vocab()
    return 1 + max(token_id for token, token_id in vocabulary.items() if token != image_token)


def _load_known_config(folder: Path) -> Any:
    fields = json.loads((folder / "config.json").read_bytes())
    model_type = fields.get("model_type")
    if not isinstance(model_type, str) or model_type not in transformers.CONFIG_MAPPING:
        if fields.get("auto_map"):
            raise PermanentError(
                f"The architecture {model_type!r} needs remote code, which Tiltyard never runs. "
                "Submit one that transformers has."
            )
        raise PermanentError(
            f"transformers {transformers.__version__} does not know the model_type {model_type!r}. "
            "Check config.json, or upgrade transformers."
        )
    return load_config(folder)


def _causal_part(config: Any, header: Header | None) -> Any:
    if not getattr(config, "is_encoder_decoder", False):
        if type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
            return config
        if text_config := extract_text_config(config, of_text_model(header or {})):
            return text_config
        if type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            raise PermanentError(
                f"transformers cannot run the text model of a {config.model_type} apart from its towers, and only "
                "text models are served. Serve it elsewhere, and submit that endpoint as a function."
            )
    raise _not_causal_error(config.architectures[0] if config.architectures else config.model_type)


def _require_causal_class(config: Any, built_class: str, header: Header | None) -> None:
    """Refuse a masked model or a classifier, of which transformers would readily make a causal model."""
    names = {built_class}
    if "lm_head.weight" in (header or {}):  # Some trainers write the name of the model without its head.
        names.add(built_class.replace("ForCausalLM", "Model"))
    for architecture in config.architectures or []:
        if (
            architecture not in names
            and architecture in transformers.__all__  # type: ignore[attr-defined]
            and not architecture.endswith(("ForCausalLM", "ForConditionalGeneration"))
        ):
            raise _not_causal_error(architecture)


def _not_causal_error(architecture: str) -> PermanentError:
    return PermanentError(
        f"{architecture} is not a causal language model, so it cannot chat. "
        "Submit a text-generation model, or correct `architectures` in config.json if it is one."
    )


def _match_checkpoint(meta_model: MetaModel, header: Header) -> dict[str, CheckpointTensor]:
    """Match the checkpoint's tensors to the model's parameters, and refuse a checkpoint that does not fill them."""
    mismatches.require_no_lora(header)
    kinds = _find_matrices(meta_model.model)
    filled_ids = set()  # By identity, since tied parameters are one object.
    tensors = {}
    for parameter, names in meta_model.group_by_parameter(header).items():
        if parameter in kinds:
            mismatches.require_floats(names, header)
        with translate_load_errors(f"{names[0]} and its siblings, of which some may be missing"):
            assembled = meta_model.assemble_shapes(parameter, names, header)
        for name, tensor in assembled.items():
            mismatches.require_shape(name, tensor.shape, meta_model.state[name].shape, meta_model.model.config)
            filled_ids.add(id(meta_model.state[name]))
        for name in names:
            is_matrix = len(header[name].shape) == 2 and name.endswith(".weight")
            kind = kinds.get(parameter, "other") if is_matrix else "other"
            tensors[name] = CheckpointTensor(parameter=parameter, kind=kind)
    mismatches.require_all_filled(meta_model, filled_ids, [name for name in header if name not in tensors])
    return tensors


def _find_matrices(model: Any) -> dict[str, TensorKind]:
    """Find the parameters to quantize: the matrices of the text decoder's repeated blocks, less the routers.

    Embeddings and the head lie outside those blocks.
    """
    if _is_patched_when_quantized(model):
        return {}
    stacks = [module for module in model.get_decoder().modules() if isinstance(module, torch.nn.ModuleList)]
    candidates = {module for stack in stacks for module in stack.modules()} - _find_routers(model)
    kinds: dict[str, TensorKind] = {}
    for name, module in model.named_modules():
        if module not in candidates:
            continue
        if _expert_count(module):
            for attribute, parameter in module.named_parameters(recurse=False):
                if parameter.dim() == 3:
                    kinds[f"{name}.{attribute}"] = "expert"
        elif isinstance(module, Conv1D):
            kinds[f"{name}.weight"] = "transposed"
        elif isinstance(module, torch.nn.Linear) and module.out_features >= MIN_OUT_FEATURES:
            kinds[f"{name}.weight"] = "linear"
    return kinds


def _is_patched_when_quantized(model: Any) -> bool:
    """For a quantized Llama 4, transformers swaps modules, and then expects other tensors than its checkpoint has."""
    patches: dict[str, Any] = MODULES_TO_PATCH_FOR_QUANTIZATION
    patched = {name for name, patch in patches.items() if "compressed-tensors" in patch["quantization_methods"]}
    return any(type(module).__name__ in patched for module in model.modules())


def _reads_weights(model: Any) -> bool:
    """Find out whether the model's code needs its layers' `weight`.

    It does what loading a compressed model does: it takes the matrices away, and initializes the rest.
    """
    for name, kind in _find_matrices(model).items():
        if kind == "linear":
            del model.get_submodule(name.removesuffix(".weight")).weight
    try:
        for module in model.modules():
            model._init_weights(module)
    except AttributeError:
        return True
    return False


def _expert_count(module: torch.nn.Module) -> int:
    """Experts are a stack of matrices in one parameter, or a list of small networks."""
    if isinstance(module, torch.nn.ModuleList | torch.nn.ModuleDict):
        return len(module)
    if isinstance(module, _CONVOLUTIONS):
        return 0
    for parameter in module.parameters(recurse=False):
        if parameter.dim() == 3 and min(parameter.shape) > 1:
            return len(parameter)
    return 0


def _find_routers(model: Any) -> set[torch.nn.Module]:
    """A router sits beside the experts, and has one output for each. A shared expert beside them has several layers."""
    routers: set[torch.nn.Module] = set()
    for parent in model.modules():
        expert_counts = {_expert_count(child) for child in parent.children()} - {0}
        if not expert_counts:
            continue
        for child in parent.children():
            linears = [module for module in child.modules() if isinstance(module, torch.nn.Linear)]
            if len(linears) == 1 and linears[0].out_features in expert_counts:
                routers.add(linears[0])
    return routers
